// What a pool needs from whoever holds it. No lock is held during any of these calls.
#pragma once

#include "core/memory/displacement.h"
#include "core/streams/stream.h"

namespace cuda_allocator {

// The result of asking for idle memory without waiting for the GPU.
struct Reclaimed {
  Bytes bytes = 0;            // have gone back to the driver
  std::vector<Fence> fences;  // more can go once these are reached
};

class PoolOwner {
 public:
  // Background work holds this, to keep the pool alive.
  virtual std::weak_ptr<void> lifetime() = 0;
  // A backing has gone back to the driver.
  virtual void released(Bytes size) noexcept = 0;
  // Its counters now show that memory has gone back, or that it has been compacted, has slept or has woken.
  virtual void holdingChanged() noexcept = 0;
  // These two concern the process's other pools on the same device.
  virtual Reclaimed reclaimFromOtherPools(Bytes wanted) = 0;
  virtual Bytes releasableInOtherPools() = 0;
  // For the bytes of a sleeping handle. Empty if none is to be had.
  virtual HostCopy pinnedCopy(Bytes size) = 0;
  // A pool with `sleepAfter` has grown, woken or been configured.
  virtual void watchForSleep() noexcept = 0;

 protected:
  ~PoolOwner() = default;
};

}  // namespace cuda_allocator
