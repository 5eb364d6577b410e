// The lock around a pool's bookkeeping, which is held for nanoseconds and never across a driver call.
#pragma once

#include <atomic>

namespace cuda_allocator {

class SpinLock {
 public:
  void lock() noexcept {
    if (overdue_.load(std::memory_order_relaxed) || held_.exchange(true, std::memory_order_acquire)) [[unlikely]]
      lockContended();
  }
  void unlock() noexcept { held_.store(false, std::memory_order_release); }

 private:
  void lockContended() noexcept;

  std::atomic<bool> held_ = false;
  std::atomic<bool> overdue_ = false;  // a thread has waited its time, so newcomers stand back
};

}  // namespace cuda_allocator
