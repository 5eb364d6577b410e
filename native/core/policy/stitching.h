// When idle handles are stitched together, or given back, instead of the pool growing; and which.
#pragma once

#include "core/aliases/free_map.h"
#include "core/policy/situation.h"

namespace cuda_allocator::policy {

// A small request saves less than a page by it.
inline bool isStitched(SizeClass request) { return request >= SizeClass::Lasting && request <= SizeClass::Large; }

// By how much `more` bytes would put the pool over its budget, which is a little more than its demand. With many
// streams much of the cache is always waiting for one of them, and stitching the scraps would never end.
inline Bytes overBudget(Bytes more, const Situation& situation) {
  const Bytes budget = situation.demand + (situation.demand / (situation.manyStreams ? 5 : 32));
  return minusOrZero(situation.held + more, std::min(situation.capacity(), budget));
}

// An alias is not worth making if growth at home, by `unmapped` bytes, would take hardly more memory.
bool worthStitching(SizeClass sizeClass, Bytes unmapped, Bytes lacking, const Situation& situation);

struct Stitch {
  Run run;                 // that would serve the request; it has no alias if it needs a new one
  std::size_t mapped = 0;  // how many of its homes that alias has already
  Bytes lacking = 0;       // new handles that it needs first; if there are any, the rest means nothing
};

// `begun` is the run to add to, if there is one.
Stitch planStitch(const FreeMap& free, const Backings& backings, Run begun, Bytes size, Bytes page);

// With room to be added to, as sizes often rise.
inline Bytes aliasSize(Bytes mapped, Bytes page) { return (16 * mapped) + page; }

// A mapping costs the driver memory of its own, and time when its handle is released.
inline bool hasTooManyAliases(const Aliases& aliases, const Backings& backings) {
  return aliases.mappings > 12 * backings.all().size();
}

}  // namespace cuda_allocator::policy
