// How aliases end: a handle's mappings go with it, and an alias with no buffer can be dropped whole.
// Each mapping leaves through the pending list. These throw only std::bad_alloc, and may then have done a part.
#pragma once

#include "core/state/pool_state.h"

namespace cuda_allocator {

// For an idle handle. `fences` cover all the work on its memory, through whichever address.
void unmapFromAliases(PoolState& state, const std::shared_ptr<Handle>& handle, const std::vector<Fence>& fences,
                      Fate fate);

// Drops aliases that have no buffer: the least recently used while there are too many, or all.
void dropSurplusAliases(PoolState& state);
void dropUnusedAliases(PoolState& state, Fate fate);

}  // namespace cuda_allocator
