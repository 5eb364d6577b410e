// Looks at a pool without changing it.
#pragma once

#include "core/state/pool_state.h"

namespace cuda_allocator {

struct BlockView {
  Address address;
  Bytes size;
  Bytes requested;
  BlockState state;
  SizeClass sizeClass;
  bool startsSegment;  // or a mapped stretch of a range
  bool inRange;
  StreamHandle stream;
  Address stitchedAt;  // for a piece of a stitched block, that block's address; or else 0
  Bytes maxBytes;      // of a live block that is resizable, or else 0
};

// Every block with memory behind it, by home address. A stitched block shows as its pieces, which are live and share
// out its request.
std::vector<BlockView> listBlocks(Guarded<PoolState>& guarded);

// Throws std::logic_error naming the first invariant that does not hold.
void validate(PoolState& state);

}  // namespace cuda_allocator
