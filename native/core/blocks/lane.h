// A lane holds the free blocks that one stream may reuse without waiting. Neighbours merge only within a lane.
#pragma once

#include <algorithm>

#include "core/blocks/free_index.h"

namespace cuda_allocator {

class Stream;

inline constexpr LaneId kHoleLane = 0;   // addresses with nothing mapped
inline constexpr LaneId kCleanLane = 1;  // memory that no work touches, which any stream may take
inline constexpr LaneId kDefaultLane = 2;

struct Lane {
  LaneId id = 0;
  // In a retaining pool, a stream has a second lane for the memory that its captures have used. Replays go on writing
  // there, so no other kind of lane gets those blocks.
  bool forGraphs = false;
  std::size_t liveBlocks = 0;
  std::size_t place = 0;           // in the list of named lanes
  std::size_t misses = 0;          // in progress, each with a reference to this lane
  std::shared_ptr<Stream> stream;  // null where no work is queued
  std::uint64_t lastFree = 0;      // the ticket of the latest free, as a foreign stream cannot be asked later
  std::array<FreeIndex, kCachedClasses> free;

  FreeIndex& index(SizeClass sizeClass) { return free[static_cast<std::size_t>(sizeClass)]; }
  const FreeIndex& index(SizeClass sizeClass) const { return free[static_cast<std::size_t>(sizeClass)]; }
  bool hasFree() const {
    return std::ranges::any_of(free, [](const FreeIndex& index) { return !index.empty(); });
  }
};

}  // namespace cuda_allocator
