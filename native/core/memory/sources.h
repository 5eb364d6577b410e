// The driver calls that get memory, each beside the call that undoes it. None is made under a lock.
// An undo that the driver refuses throws, and may be tried again. After a fatal error every undo counts as done, since
// the memory then goes with the context or the process.
#pragma once

#include <exception>
#include <string_view>

#include "backend/backend.h"

namespace cuda_allocator {

// Addresses ran out, not memory, so giving back the cache would not help.
struct NoAddresses : BackendError {
  explicit NoAddresses(const BackendError& cause) : BackendError(Kind::Other, cause.code, cause.name, cause.what()) {}
};

// One segment that is got and given back in its own way, as those that processes share are.
class CustomSegment {
 public:
  virtual ~CustomSegment() = default;

  // Equal for segments that are the same memory.
  virtual std::string_view id() const = 0;
  virtual Address allocate(Memory& memory, Bytes size) = 0;
  // The device whose context has the address, if that may not be the pool's.
  virtual Device* addressOwner() const { return nullptr; }
  // Throws if no more work may be queued on it.
  virtual void checkUsable() const {}
  // Its block has been freed, though queued work may still use it.
  virtual void blockFreed() noexcept {}
  virtual void free(Memory& memory, Address address, Bytes size) = 0;
  // After free() has thrown: whether it is likely to succeed within a fraction of a second.
  virtual bool closingSoon() { return false; }
};

class SegmentSource {
 public:
  SegmentSource(Memory& memory, CustomSegment* custom) : memory_(memory), custom_(custom) {}

  Address allocate(Bytes size) const {
    return custom_ ? custom_->allocate(memory_, size) : memory_.allocateSegment(size);
  }
  void free(Address address, Bytes size) const;

 private:
  Memory& memory_;
  CustomSegment* const custom_;  // null for an ordinary segment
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

  struct Mapping {
    bool mapped = false;  // whether unmap() is owed, which it may be after a failure
    std::exception_ptr failure;
  };
  // Maps a handle and makes it accessible. The caller records what is owed, and then throws any failure.
  [[nodiscard]] Mapping map(Address address, Bytes size, MemoryHandle handle) const;
  void unmap(Address address, Bytes size) const;

 private:
  Memory& memory_;
};

}  // namespace cuda_allocator
