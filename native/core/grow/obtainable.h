// Whether a miss could succeed, found without making one. A miss that fails costs the pool its cache.
#pragma once

#include "core/state/pool_state.h"

namespace cuda_allocator {

// No miss for `bytes` can succeed while this is less. The device can hold `deviceRoom` of the pool's memory in all.
// A request that needs a segment or a range `toItself` cannot use what lies between live blocks.
Bytes mostObtainable(PoolState& state, Bytes bytes, bool toItself, Bytes deviceRoom);

}  // namespace cuda_allocator
