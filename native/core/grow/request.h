// What a miss is asked for.
#pragma once

#include "core/state/pool_state.h"

namespace cuda_allocator {

// What an unusual request adds to an ordinary one.
struct Extras {
  Bytes maxBytes = 0;        // for a new resizable block
  Block* extends = nullptr;  // or the live block that the requested bytes are to be added to
  Bytes newLength = 0;       // of that block
  CustomSegment* custom = nullptr;
  bool forGraph = false;     // its stream is capturing
  bool lasting = false;      // it is known to live long
  bool prefersHome = false;  // it is stitched only if memory is short
};

struct Request {
  Lane& lane;
  Memory& memory;
  SizeClass sizeClass;
  Bytes bytes;
  Extras extras;

  Bytes size() const { return roundUp(bytes, kAlignment); }
};

}  // namespace cuda_allocator
