// The driver calls that get memory, each beside the call that undoes it. None is made under a lock.
// An undo that the driver refuses throws, and may be tried again. After a fatal error every undo counts as done, since
// the memory then goes with the context or the process.
#pragma once

#include "backend/backend.h"

namespace cuda_allocator {

// Addresses ran out, not memory, so giving back the cache would not help.
struct NoAddresses : BackendError {
  explicit NoAddresses(const BackendError& cause) : BackendError(Kind::Other, cause.code, cause.name, cause.what()) {}
};

class SegmentSource {
 public:
  explicit SegmentSource(Memory& memory) : memory_(memory) {}

  Address allocate(Bytes size) const { return memory_.allocateSegment(size); }
  void free(Address address, Bytes size) const;

 private:
  Memory& memory_;
};

class VirtualSource {
 public:
  explicit VirtualSource(Memory& memory) : memory_(memory) {}

  // The least multiple of `atLeast` that handles can be sized in. Throws where virtual memory does not work.
  Bytes page(Bytes atLeast) const;

  Address reserve(Bytes size, Bytes page) const;
  void unreserve(Address address, Bytes size) const;

  MemoryHandle create(Bytes size) const { return memory_.createHandle(size); }
  void release(MemoryHandle handle, Bytes size) const;

  // Maps a handle and makes it accessible. If that throws, `mapped` says whether unmap() is owed.
  void map(Address address, Bytes size, MemoryHandle handle, bool& mapped) const;
  void unmap(Address address, Bytes size) const;

 private:
  Memory& memory_;
};

}  // namespace cuda_allocator
