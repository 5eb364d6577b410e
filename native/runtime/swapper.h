// Puts the pools that have `sleepAfter` to sleep, when they are idle or another needs the room, and wakes the pools
// that uses wait for.
#pragma once

#include "core/support/poller.h"
#include "runtime/use_queue.h"

namespace cuda_allocator {

class Swapper {
 public:
  // While one exists, this thread's shortages leave alone the pools that are in their turn, as it can wait for them.
  class Patience {
   public:
    Patience();
    ~Patience();
    Patience(const Patience&) = delete;
    Patience& operator=(const Patience&) = delete;
  };

  // What the other pools on its device would give by sleeping now, beyond their caches.
  static Bytes sleepableBeside(const ManagedPool& pool);
  // Has them sleep, the least recently used first, if that gives `wanted` bytes. Returns what it gave.
  static Bytes makeRoomFor(const ManagedPool& pool, Bytes wanted);
  // The most that a pool could have of its device now, with the others' caches. Nothing if the driver cannot tell.
  static std::optional<Bytes> roomFor(ManagedPool& pool, const std::vector<PoolPtr>& others);

  // These two run under the queue's mutex, and start background tasks unless those are running.
  static void startTimer(const PoolPtr& pool) noexcept;
  static void serveWakes(const ManagedPool& pool) noexcept;

 private:
  using Lock = UseQueue::Lock;
  using Next = std::optional<Poller::Delay>;

  static std::vector<PoolPtr> maySleep(const std::vector<PoolPtr>& pools);
  static bool sleep(const PoolPtr& pool, Lock& lock);
  static Next sleepIfDue(const PoolPtr& pool);
  static Next serveNextWake(const ManagedPool& sameDevice);
  static Use* firstToWake(const ManagedPool& sameDevice, const ManagedPool* only = nullptr);
  static bool hasRoomToWake(const PoolPtr& pool, const std::vector<PoolPtr>& others, bool toWork, Lock& lock);
  static void wake(const PoolPtr& pool, const std::vector<PoolPtr>& others, Lock& lock);
  static bool othersMayMakeRoom(const Use& use, const std::vector<PoolPtr>& others);
};

}  // namespace cuda_allocator
