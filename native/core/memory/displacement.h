// The state of a handle that live blocks cannot use yet: it is asleep, or compact() is putting it in place.
#pragma once

#include "core/memory/extent.h"

namespace cuda_allocator {

class Stream;

// Host memory for a handle's bytes. Letting go of it may call the driver.
struct HostCopy {
  std::shared_ptr<std::uint8_t> bytes;
  bool pinned = false;
};

// Pages from the system, which gets them back at once. The C heap would keep them. Throws std::bad_alloc.
HostCopy pageableCopy(Bytes size);

struct Displacement {
  struct Saved : Extent {
    std::uint8_t* bytes;  // in `copy`
  };

  bool granted = true;  // by the driver
  bool mapped = true;   // at its backing's address
  bool filled = false;  // `copy` has the bytes, and the handle may not
  std::vector<Saved> saved;
  HostCopy copy;
  std::shared_ptr<Stream> copyingOn;  // until `copyEnds`, a copy may be using both the handle and `copy`
  std::uint64_t copyEnds = 0;
};

}  // namespace cuda_allocator
