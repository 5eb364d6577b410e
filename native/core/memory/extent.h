// Stretches of addresses, and lists of them in address order.
#pragma once

#include <algorithm>
#include <vector>

#include "backend/backend.h"

namespace cuda_allocator {

struct Extent {
  Address address = 0;
  Bytes size = 0;

  Address end() const { return address + size; }
};

// Adds an extent, joining it to the last one if they touch or overlap.
inline void appendMerging(std::vector<Extent>& extents, Extent next) {
  if (extents.empty() || extents.back().end() < next.address) return extents.push_back(next);
  extents.back().size = next.end() - extents.back().address;
}

// The parts of `extents` that lie within `bounds`.
inline std::vector<Extent> partsWithin(const std::vector<Extent>& extents, Extent bounds) {
  std::vector<Extent> parts;
  auto next = std::ranges::upper_bound(extents, bounds.address, {}, &Extent::end);
  for (; next != extents.end() && next->address < bounds.end(); ++next) {
    const Address begin = std::max(next->address, bounds.address);
    parts.push_back({begin, std::min(next->end(), bounds.end()) - begin});
  }
  return parts;
}

inline Bytes totalSize(const std::vector<Extent>& extents) {
  Bytes total = 0;
  for (const Extent& extent : extents) total += extent.size;
  return total;
}

}  // namespace cuda_allocator
