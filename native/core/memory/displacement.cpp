#include "core/memory/displacement.h"

#include "backend/platform.h"

namespace cuda_allocator {

HostCopy pageableCopy(Bytes size) {
  if (size == 0) return {};
  const Address start = platform::reservePages(size);
  if (start == 0) throw std::bad_alloc();
  HostCopy copy{{static_cast<std::uint8_t*>(toPointer(start)),
                 [start, size](std::uint8_t* /*bytes*/) { platform::releasePages(start, size); }}};
  if (!platform::commitPages(start, size)) throw std::bad_alloc();
  return copy;
}

}  // namespace cuda_allocator
