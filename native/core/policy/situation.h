// What the policy may know about a pool, and what it remembers.
#pragma once

#include <algorithm>

#include "backend/backend.h"

namespace cuda_allocator::policy {

inline constexpr Bytes kSmallestPage = 2 * kMiB;
// How many blocks, or aliases, a search looks at.
inline constexpr unsigned kCandidates = 32;

// Since the cache was last emptied.
struct History {
  Bytes demand = 0;          // the most that has been allocated at once, counting the request being served
  bool runsOverlap = false;  // a miss has come upon the cache of a model that was running

  void noteDemand(Bytes bytes) { demand = std::max(demand, bytes); }
};

struct Situation {
  Bytes page;  // handle sizes are multiples of it
  Bytes held;  // reserved and not on its way back
  Bytes room;  // how much more may be reserved
  Bytes maxCached;
  Bytes demand;
  bool manyStreams;

  Bytes capacity() const { return held + room; }
};

}  // namespace cuda_allocator::policy
