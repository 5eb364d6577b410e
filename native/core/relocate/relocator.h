// Whether a pool's memory is on the device, and the calls that move it from under live blocks: compact, sleep and wake.
// Those take turns. A hit, a free and an ordinary miss never wait for one.
#pragma once

#include "core/release/timers.h"
#include "core/relocate/compaction.h"

namespace cuda_allocator {

class Relocator {
 public:
  Relocator(Guarded<PoolState>& state, Releaser& releaser, Maintenance& maintenance, Timers& timers, PoolOwner& owner)
      : state_(state), releaser_(releaser), maintenance_(maintenance), timers_(timers), owner_(owner) {}

  // Empties the cache, and then gives back the idle pages of the handles that only the caller's blocks touch.
  // It does nothing while a graph capture is known to run. Returns the bytes given back.
  Bytes compact(const Owns& owns);
  // What compact() would give back beyond the cache.
  Bytes compactableBytes(const Owns& owns);

  // Counts a block that may be in use at any time, with nothing to say so. There is no sleep while there are any.
  void countUnwatched(int change) noexcept { state_.lock()->unwatched += change; }
  // The owner makes these calls one at a time. beginSleep() is quick, and returns false if the pool is asleep already.
  // Otherwise finishSleep() follows, which waits and copies, or else cancelSleep(). A sleep that throws has not
  // happened.
  bool beginSleep();
  void finishSleep();
  void cancelSleep() noexcept;
  // The whole sleep of a pool that wakes by itself. It begins only while no miss or copy runs, as those could not wake
  // it. Unless told to `wait` for that, it then returns false.
  bool sleepOnceQuiet(bool wait);
  // If it throws, the pool is asleep and whole.
  void wake();
  // Puts back what a failed compact() left on the host, and wakes a pool that has `sleepAfter`, which may throw
  // OutOfMemory. Throws WrongState if it cannot do the first, or if any other pool is asleep.
  void ensureAwake();

  // Returns once the compact(), sleep() or wake() that is running has ended.
  void waitForTurn() { const Turn turn(state_); }

  // Held by the one call that is moving memory.
  class Turn {
   public:
    // Waits for the turn, unless `stillWanted` becomes false first.
    explicit Turn(Guarded<PoolState>& state, bool (*stillWanted)(const PoolState&) = nullptr);
    ~Turn();
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    explicit operator bool() const { return taken_; }

   private:
    Guarded<PoolState>& state_;
    bool taken_ = false;
  };

  // Held while work on a live block is queued, so that sleep() comes wholly before or after. Throws WrongState.
  class Access {
   public:
    explicit Access(Relocator& relocator);
    ~Access();
    Access(const Access&) = delete;
    Access& operator=(const Access&) = delete;

   private:
    Guarded<PoolState>& state_;
  };
  Access access() { return Access(*this); }

 private:
  template <class Work>
  void relocate(const Turn& turn, Work work);
  void finishSleep(const Turn& turn);
  void wake(const Turn& turn);
  bool mayCompact();

  Guarded<PoolState>& state_;
  Releaser& releaser_;
  Maintenance& maintenance_;
  Timers& timers_;
  PoolOwner& owner_;
};

}  // namespace cuda_allocator
