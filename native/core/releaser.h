// Works through the pending list: asks streams how far they are, and makes the driver calls that give memory back.
// It holds no lock across a driver call and never waits for the GPU, so any number of threads may use it at once.
// What the driver refuses stays in the list, and is tried again later.
#pragma once

#include <functional>

#include "core/pool_owner.h"
#include "core/pool_state.h"

namespace cuda_allocator {

class Releaser {
 public:
  static constexpr std::size_t kEveryStream = ~std::size_t{0};
  using Enough = std::function<bool(const PoolState&)>;

  Releaser(Guarded<PoolState>& state, PoolOwner& owner) : state_(state), owner_(owner) {}

  // Asks `first`, if given, and up to `others` more of the streams that memory waits for. Reusable blocks become clean.
  void poll(const Stream* first, std::size_t others);
  // Makes the driver calls of one fate's ready entries, until they have covered `bytes`.
  void run(Pending::Fate fate, Bytes bytes = kUnlimited);
  // Does whatever is ready until `enough`, waiting if need be for the calls that other threads are making.
  bool runUntil(const Enough& enough);
  // Does all that needs no wait for the GPU.
  void runAll();

 private:
  void pollStream(Fence fence);
  // Returns the entry's bytes, or nothing if none is ready.
  std::optional<Bytes> runOne(Pending::Fate fate);
  bool callDriver(Pending& entry, Memory& memory);

  Guarded<PoolState>& state_;
  PoolOwner& owner_;
};

}  // namespace cuda_allocator
