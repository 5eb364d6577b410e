#include "core/support/spin_lock.h"

#include <chrono>
#include <thread>

namespace cuda_allocator {

// A waiter first stays away, so that the holder runs on with the pool in its own core's cache: that gets more done in
// all than alternating. It then asks for the lock. If that takes long the holder was descheduled, so the waiter sleeps.
void SpinLock::lockContended() noexcept {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::nanoseconds kStayAway(2000);
  constexpr std::chrono::microseconds kStayAwake(50);
  const Clock::time_point start = Clock::now();
  while (Clock::now() - start < kStayAway) {
  }
  do {
    if (Clock::now() - start > kStayAwake) {
      overdue_.store(false, std::memory_order_relaxed);
      std::this_thread::sleep_for(kStayAwake / 2);
    }
    if (!overdue_.load(std::memory_order_relaxed)) overdue_.store(true, std::memory_order_relaxed);
  } while (held_.load(std::memory_order_relaxed) || held_.exchange(true, std::memory_order_acquire));
  overdue_.store(false, std::memory_order_relaxed);
}

}  // namespace cuda_allocator
