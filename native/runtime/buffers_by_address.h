// Buffers that native code holds by address alone. Every call is thread-safe.
#pragma once

#include <unordered_map>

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

  // The same, where `take` gets the block from the pool.
  template <class Take>
  Address allocate(const PoolPtr& pool, Bytes bytes, const std::shared_ptr<Stream>& stream, std::string_view label,
                   Take take) {
    if (bytes == 0) return 0;
    Block* block = nullptr;
    try {
      block = take();
      const std::lock_guard lock(mutex_);
      return buffers_.emplace(roundUp(block->address, alignment_), Buffer{pool, block}).first->first;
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
    return found ? std::optional(std::move(found.mapped())) : std::nullopt;
  }

  // Calls `use` with the buffer, which cannot be removed meanwhile. Returns false for an unknown address.
  template <class Use>
  bool visit(Address address, Use use) {
    const std::lock_guard lock(mutex_);
    const auto found = buffers_.find(address);
    if (found != buffers_.end()) use(found->second);
    return found != buffers_.end();
  }

 private:
  const Bytes alignment_;
  std::mutex mutex_;
  std::unordered_map<Address, Buffer> buffers_;
};

}  // namespace cuda_allocator
