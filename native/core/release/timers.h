// Empties a pool's cache once it has been idle, and looks at its headroom now and then.
#pragma once

#include "core/release/maintenance.h"

namespace cuda_allocator {

class Timers {
 public:
  Timers(Guarded<PoolState>& state, Maintenance& maintenance, PoolOwner& owner)
      : state_(state), maintenance_(maintenance), owner_(owner) {}

  // Starts those that the settings ask for, unless they run. Both stop when nothing is reserved.
  void start() noexcept;
  void stopIdleTimer() noexcept { idleTimer_ = 0; }

 private:
  void watchIdleness() noexcept;
  void watchHeadroom() noexcept;

  Guarded<PoolState>& state_;
  Maintenance& maintenance_;
  PoolOwner& owner_;
  std::atomic<bool> watchingHeadroom_ = false;
  std::atomic<std::uint64_t> idleTimer_ = 0;  // the id of the one that runs; one that finds another id here stops
};

}  // namespace cuda_allocator
