// Buffers that native code holds by address alone. Every call is thread-safe.
#pragma once

#include <unordered_map>

#include "runtime/labelled_buffer.h"
#include "runtime/managed_pool.h"

namespace cuda_allocator {

class BuffersByAddress {
 public:
  // A buffer's address is the first multiple of `alignment` in its block.
  explicit BuffersByAddress(Bytes alignment = kAlignment) : alignment_(alignment) {}

  // As ManagedPool::allocate, and counts a failure. No bytes gives the null address, which is not kept.
  Address allocate(const PoolPtr& pool, Bytes bytes, const std::shared_ptr<Stream>& stream, std::string_view label) {
    return allocate(pool, bytes, stream, label, [&] { return pool->allocate(bytes, stream, label); });
  }

  // The same, where `take` gets the block from the pool. With `listedAs`, the buffer is one that list() gives.
  template <class Take>
  Address allocate(const PoolPtr& pool, Bytes bytes, const std::shared_ptr<Stream>& stream, std::string_view label,
                   Take take, const SharedLabel& listedAs = nullptr) {
    if (bytes == 0) return 0;
    Block* block = nullptr;
    try {
      block = take();
      const std::lock_guard lock(mutex_);
      return buffers_.emplace(roundUp(block->address, alignment_), Entry{{pool, block}, listedAs}).first->first;
    } catch (const OutOfMemory&) {
      pool->reportFailure(bytes, stream.get(), label);
      throw;
    } catch (...) {
      if (block) pool->freeWithoutThrowing(block);
      throw;
    }
  }

  // Forgets an address. The caller frees its buffer.
  std::optional<Buffer> remove(Address address) {
    const std::lock_guard lock(mutex_);
    auto found = buffers_.extract(address);
    return found ? std::optional(std::move(found.mapped().buffer)) : std::nullopt;
  }

  // Calls `use` with the buffer, which cannot be removed meanwhile. Returns false for an unknown address.
  template <class Use>
  bool visit(Address address, Use use) {
    const std::lock_guard lock(mutex_);
    const auto found = buffers_.find(address);
    if (found != buffers_.end()) use(found->second.buffer);
    return found != buffers_.end();
  }

  void list(const ManagedPool& pool, std::vector<LabelledBuffer>& into) {
    const std::lock_guard lock(mutex_);
    for (const auto& [address, entry] : buffers_) {
      if (entry.label && entry.buffer.pool.get() == &pool)
        into.push_back({address, entry.buffer.block->requested(), entry.label});
    }
  }

 private:
  struct Entry {
    Buffer buffer;
    SharedLabel label;
  };

  const Bytes alignment_;
  std::mutex mutex_;
  std::unordered_map<Address, Entry> buffers_;
};

}  // namespace cuda_allocator
