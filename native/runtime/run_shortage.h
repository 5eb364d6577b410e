// What a run does when an allocation fails. It waits while another run may end or another pool may sleep. Runs that all
// wait for each other would never end, so one of them gives way: it fails, and runs again by itself.
#pragma once

#include "runtime/swapper.h"

namespace cuda_allocator {

class RunShortage {
 public:
  struct GaveWay : std::runtime_error {
    GaveWay() : std::runtime_error("the run gave way to another") {}
  };

  // Calls `allocate` until it no longer throws OutOfMemory, and passes that on once there is nothing to wait for.
  template <class Allocate>
  static Block* serve(Use& run, ManagedPool& pool, Bytes bytes, Allocate allocate) {
    const Swapper::Patience patient;
    for (unsigned lateTries = 0;;) {
      const std::uint64_t changes = UseQueue::instance().memoryChanges;
      try {
        return allocate();
      } catch (const OutOfMemory&) {
        if (!RunShortage(run, pool, bytes).waitForRoom(changes, lateTries)) throw;
      }
    }
  }

 private:
  RunShortage(Use& run, ManagedPool& pool, Bytes bytes) : run_(run), pool_(pool), bytes_(bytes) {}

  struct Outlook {
    bool fitsNow;
    bool fitsOnceOthersSleep;
  };

  bool waitForRoom(std::uint64_t changesAtLastTry, unsigned& lateTries);
  Outlook look(UseQueue::Lock& lock);
  bool hasHope(const Outlook& outlook) const;
  Use* chooseWhoGivesWay();
  static unsigned& futileTriesOf(Use& run);

  Use& run_;
  ManagedPool& pool_;
  const Bytes bytes_;
  const std::vector<PoolPtr> others_ = pool_.othersOnDevice();
  // Whether it is the pool's limit that is too small, or the device.
  const Use::Scope scope_ =
      pool_.mostObtainable(bytes_, false, kLargestSize) < bytes_ ? Use::Scope::Pool : Use::Scope::Device;
};

}  // namespace cuda_allocator
