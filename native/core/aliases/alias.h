// An alias is a range in which handles are mapped a second time, side by side, so that free memory which is scattered
// at its home addresses can serve one request. It outlives the buffers that are stitched in it.
#pragma once

#include <list>

#include "core/memory/backings.h"
#include "core/streams/stream.h"

namespace cuda_allocator {

// Handles that are neighbours both in an alias and at home.
struct Stretch {
  Address address;
  Extent home;
};

struct Alias {
  Block* rest = nullptr;           // the end of its range, where more handles can be mapped; never empty
  std::vector<Stretch> stretches;  // what new buffers may use, in order
  std::size_t mappings = 0;
  std::size_t buffers = 0;  // that are live in it, or being stitched
  bool growing = false;
  std::vector<Fence> lastUses;  // of the buffers that it has had
  std::list<Alias>::iterator self;

  void addStretch(Stretch next);
  // No new buffer is to use the `size` bytes at `address`.
  void cutFromStretches(Address address, Bytes size);
};

struct Aliases {
  std::list<Alias> byLastUse;  // the latest first
  std::size_t mappings = 0;

  void noteUse(Alias& alias) noexcept { byLastUse.splice(byLastUse.begin(), byLastUse, alias.self); }
};

}  // namespace cuda_allocator
