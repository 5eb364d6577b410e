// Moves bytes in and out of buffers, in order on each buffer's stream.
#pragma once

#include <span>

#include "runtime/managed_pool.h"

namespace cuda_allocator::copies {

// Every function throws std::out_of_range, before it does anything, if a range does not lie within its buffer.
void checkRange(const Buffer& buffer, Bytes offset, Bytes size);

// These two return when the copy is done.
void write(const Buffer& target, Bytes offset, std::span<const std::uint8_t> source);
void read(const Buffer& source, Bytes offset, std::span<std::uint8_t> target);

void fill(const Buffer& target, std::uint8_t value, Bytes offset, Bytes size);
inline void fill(const Buffer& target, std::uint8_t value) { fill(target, value, 0, target.block->requested()); }
// Zeroes bytes that nobody has written since the buffer was allocated.
void zeroUnwritten(const Buffer& target, Bytes offset, Bytes size);
// Zeroes what its block has beyond the buffer's length.
void clearPadding(const Buffer& target);
// Waits only if the ranges overlap or are on different backends, and so go through the host.
void copy(const Buffer& target, Bytes offset, const Buffer& source, Bytes sourceOffset, Bytes size);

// Pinned memory of the right kind for a copy to or from `buffer`, freed when this is destroyed.
class Staging {
 public:
  Staging(const Buffer& buffer, Bytes size);
  ~Staging();
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  const Buffer& buffer() const { return pinned_; }
  std::uint8_t* data() const { return static_cast<std::uint8_t*>(toPointer(pinned_.block->address)); }

 private:
  Buffer pinned_;
};

enum class Direction : std::uint8_t { ToDevice, ToHost };

// Queues a copy on the buffer's stream. Either end may be freed at once: neither is reused before the fence.
Fence queue(Direction direction, const Buffer& buffer, Bytes offset, const Buffer& pinned, Bytes pinnedOffset,
            Bytes size);

// Blocks until the fence, and throws if the device failed first.
void wait(const Fence& fence);

// Likewise, for the work now on the buffer's stream.
void finishQueued(const Buffer& buffer);

// Likewise, for the copies that have been queued to or from a pinned buffer.
void finishCopies(const Buffer& pinned);

// Makes later work on `waiter` wait for the work now on `other`.
void order(Stream& waiter, Stream& other);

}  // namespace cuda_allocator::copies
