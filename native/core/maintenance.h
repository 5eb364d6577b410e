// When a pool works in the background: on its pending list, on emptying its cache once it has been
// idle, and on keeping its headroom.
#pragma once

#include <atomic>

#include "core/pool_owner.h"
#include "core/support/settings.h"

namespace cuda_allocator {

class Maintenance {
 public:
  class Chores {
   public:
    // One round of work on the pending list. Returns whether none is left.
    virtual bool workOnce() = 0;
    virtual void emptyCacheLater() = 0;
    virtual void keepHeadroom() = 0;
    virtual Counters counters() = 0;
    virtual Settings settings() = 0;

   protected:
    ~Chores() = default;
  };

  Maintenance(Chores& chores, PoolOwner& owner) : chores_(chores), owner_(owner) {}

  // Has workOnce() called, soon and then repeatedly, until no work is left.
  void wake() noexcept;
  // Starts the idle timer and the watch on the headroom, unless they run. Both stop when nothing is reserved.
  void watch() noexcept;
  void stopWatchingIdleness() noexcept { timer_ = 0; }

 private:
  enum class State : std::uint8_t {
    Asleep,
    Woken,   // since the last round that found no work left
    Dozing,  // one more round without a wake() ends the task; until then, a steady loop need not restart it
  };

  void watchIdleness() noexcept;
  void watchHeadroom() noexcept;

  Chores& chores_;
  PoolOwner& owner_;
  std::atomic<State> state_ = State::Asleep;
  std::atomic<bool> watchingHeadroom_ = false;
  std::atomic<std::uint64_t> timer_ = 0;  // the id of the timer that runs; one that finds another id here stops
};

}  // namespace cuda_allocator
