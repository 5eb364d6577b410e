// What compact() keeps of a handle: the pages that live blocks touch, with one new handle for each run of them.
// So a new handle is always smaller than the one it replaces, and the driver is called as little as can be.
#pragma once

#include "core/memory/backings.h"

namespace cuda_allocator::policy {

// `live` is in address order, and lies within the backing.
inline std::vector<Extent> pagesToKeep(const Backing& backing, const std::vector<Extent>& live, Bytes page) {
  std::vector<Extent> runs;
  for (const Extent& extent : live) {
    const Address begin = backing.address + roundDown(extent.address - backing.address, page);
    const Address end = backing.address + roundUp(extent.end() - backing.address, page);
    appendMerging(runs, {begin, end - begin});
  }
  return runs;
}

}  // namespace cuda_allocator::policy
