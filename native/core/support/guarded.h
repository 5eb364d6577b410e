// A value that can be reached only through its lock, so that the compiler checks who holds it:
// a function that takes `Value&` runs under the lock, and one that takes `Guarded<Value>&` is called without it.
#pragma once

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

   private:
    Guarded& guarded_;
  };

  template <class... Arguments>
  explicit Guarded(Arguments&&... arguments) : value_(std::forward<Arguments>(arguments)...) {}

  // A temporary guard holds the lock to the end of its statement, so that statement must not take it again.
  Guard lock() noexcept { return Guard(*this); }

 private:
  SpinLock lock_;
  Value value_;
};

}  // namespace cuda_allocator
