// A value that can be reached only through its lock, so that the compiler checks who holds it:
// a function that takes `Value&` runs under the lock, and one that takes `Guarded<Value>&` is called without it.
#pragma once

#include <condition_variable>
#include <mutex>
#include <utility>

#include "core/support/spin_lock.h"

namespace cuda_allocator {

template <class Value>
class Guarded {
 public:
  class Guard {
   public:
    explicit Guard(Guarded& guarded) noexcept : guarded_(guarded) { guarded_.lock_.lock(); }
    ~Guard() { guarded_.lock_.unlock(); }
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;

    Value* operator->() const { return &guarded_.value_; }
    Value& operator*() const { return guarded_.value_; }
    // Call after a change that a thread in waitUntil() may be waiting for.
    void notify() const noexcept {
      if (guarded_.waiters_ > 0) guarded_.changed_.notify_all();
    }

   private:
    Guarded& guarded_;
  };

  template <class... Arguments>
  explicit Guarded(Arguments&&... arguments) : value_(std::forward<Arguments>(arguments)...) {}

  // A temporary guard holds the lock to the end of its statement, so that statement must not take it again.
  Guard lock() noexcept { return Guard(*this); }

  // Blocks until `done`, which runs under the lock, is true of the value.
  template <class Done>
  void waitUntil(Done done) {
    std::unique_lock held(lock_);
    waiters_++;
    changed_.wait(held, [&] { return done(value_); });
    waiters_--;
  }
  template <class Done>
  void waitUntil(Done done, std::chrono::steady_clock::time_point deadline) {
    std::unique_lock held(lock_);
    waiters_++;
    changed_.wait_until(held, deadline, [&] { return done(value_); });
    waiters_--;
  }

 private:
  SpinLock lock_;
  Value value_;
  unsigned waiters_ = 0;
  std::condition_variable_any changed_;
};

}  // namespace cuda_allocator
