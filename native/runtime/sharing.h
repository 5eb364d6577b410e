// Buffers that other processes can open.
#pragma once

#include "runtime/managed_pool.h"
#include "runtime/shared_segments.h"

namespace cuda_allocator::sharing {

// Throws as ManagedPool::allocate() does.
Block* allocate(ManagedPool& pool, Bytes bytes, const std::shared_ptr<Stream>& stream, std::string_view label);

struct Token {
  std::string path;
  SharedHeader header;
};

// Waits for the buffer's stream, so that whoever gets the token sees what has been written. The buffer must be
// from allocate() or open().
Token share(const Buffer& buffer);

// On the owner's GPU, unless another is named. The buffer has a pool of its own, which ends with it.
Buffer open(const std::string& path, const std::string& id, std::optional<int> device);

// Closes the opened buffers that have been freed, and whose work is done. Returns how many are still open.
std::size_t closeFreed();

}  // namespace cuda_allocator::sharing
