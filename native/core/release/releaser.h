// Works through the pending list: asks streams how far they are, and makes the driver calls that give memory back.
// It holds no lock across a driver call, so any number of threads may use it at once.
// What the driver refuses stays in the list, and is tried again later.
#pragma once

#include <functional>

#include "core/state/pool_owner.h"
#include "core/state/pool_state.h"

namespace cuda_allocator {

class Releaser {
 public:
  using Enough = std::function<bool(const PoolState&)>;

  Releaser(Guarded<PoolState>& state, PoolOwner& owner) : state_(state), owner_(owner) {}

  // Asks a stream how far it is, if memory waits for it. Returns the bytes that have become clean.
  Bytes poll(const Stream* stream);
  void pollAll();
  // Makes the driver calls of one fate's ready entries, until they have covered `bytes`.
  void run(Fate fate, Bytes bytes = kUnlimited);
  // Does whatever is ready until `enough`, waiting if need be for the calls that other threads are making.
  bool runUntil(const Enough& enough);
  // Does all that needs no wait for the GPU.
  void runAll();
  // The same, without waiting for other threads.
  void runReady();
  // Evicts, from any lane, as much as it takes for the pool's releasedBytes to reach `target`.
  void evictUntilReleased(Bytes target);

  // These two block, and return whether there was anything to wait for.
  // For the work that keeps memory from going to the driver and, `withReuse`, from other streams.
  bool waitForPending(bool withReuse);
  // For the other processes that are about to close a freed segment.
  bool waitForOpeners();
  // Why the driver last refused a call. Null if it never has.
  std::exception_ptr lastRefusal();

 private:
  Bytes cleanWhatIsReady();
  void pollStream(Fence fence);
  // Returns the entry's bytes, or nothing if none is ready.
  std::optional<Bytes> runOne(Fate fate);
  bool callDriver(Pending& entry, Memory& memory);

  Guarded<PoolState>& state_;
  PoolOwner& owner_;
  std::exception_ptr lastRefusal_;  // under the pool's lock
};

}  // namespace cuda_allocator
