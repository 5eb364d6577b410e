#include "core/memory/sources.h"

#include <bit>

#include "core/memory/retired_ranges.h"

namespace cuda_allocator {

void SegmentSource::free(Address address, Bytes size) const {
  ignoringFatal([&] { custom_ ? custom_->free(memory_, address, size) : memory_.freeSegment(address, size); });
}

Bytes VirtualSource::page(Bytes atLeast) const {
  memory_.checkVirtualMemory();
  return roundUp(atLeast, memory_.granularity());
}

Address VirtualSource::reserve(Bytes size, Bytes page) const {
  for (;;) {
    try {
      return memory_.reserveRange(size, std::has_single_bit(page) ? page : 0);
    } catch (const BackendError& error) {
      if (error.fatal()) throw;
      if (!releaseRetiredRanges()) throw NoAddresses(error);
    }
  }
}

void VirtualSource::unreserve(Address address, Bytes size) const {
  ignoringFatal([&] { memory_.freeRange(address, size); });
}

void VirtualSource::release(MemoryHandle handle, Bytes size) const {
  ignoringFatal([&] { memory_.releaseHandle(handle, size); });
}

VirtualSource::Mapping VirtualSource::map(Address address, Bytes size, MemoryHandle handle) const {
  Mapping result;
  try {
    memory_.map(address, size, handle);
    result.mapped = true;
    memory_.grantAccess(address, size);
  } catch (...) {
    result.failure = std::current_exception();
  }
  return result;
}

void VirtualSource::unmap(Address address, Bytes size) const {
  ignoringFatal([&] { memory_.unmap(address, size); });
}

}  // namespace cuda_allocator
