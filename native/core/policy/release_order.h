// What goes back to the driver first.
#pragma once

#include "core/blocks/lane.h"
#include "core/memory/backings.h"

namespace cuda_allocator::policy {

// A release that the pool could do without gives up after this many blocks that cover no backing.
inline constexpr std::size_t kMostFruitlessBlocks = 128;

// Calls `release` with a lane's free blocks until it returns false: large before small, as they take fewer calls.
template <class Release>
void forEachBlockToRelease(const Lane& lane, SizeClasses spared, Release release) {
  using enum SizeClass;
  constexpr Bytes kSmallestBacking = kMiB;
  for (const SizeClass sizeClass : {Whole, Resizable, Lasting, Large, Medium, Small}) {
    if (spared.has(sizeClass)) continue;
    const FreeIndex& index = lane.index(sizeClass);
    // Cutting a block leaves smaller ones, which the walk has still to reach, and touches no other.
    for (Block *block = index.largest(), *next = nullptr; block && block->size >= kSmallestBacking; block = next) {
      next = index.nextSmaller(block);
      if (!release(block)) return;
    }
  }
}

// The last backing that a free block covers, or null. Requests are cut from the front, so the end is of least use.
inline const Backing* backingToRelease(const Backings& backings, const Block& free) {
  const auto [first, last] = backings.within(free.address, free.end());
  return first == last ? nullptr : &std::prev(last)->second;
}

}  // namespace cuda_allocator::policy
