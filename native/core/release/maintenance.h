// Gives a pool's idle memory back: when asked, to keep the headroom, and in the background as pending memory gets
// ready.
#pragma once

#include <atomic>
#include <shared_mutex>

#include "core/release/releaser.h"

namespace cuda_allocator {

// What emptying the cache does about memory that was dropped on a foreign stream.
enum class Waiting : std::uint8_t {
  Device,        // waits for the whole device, if no capture is known to run
  DeviceAlways,  // even if a foreign stream was capturing when last seen
};

class Maintenance {
 public:
  Maintenance(Guarded<PoolState>& state, Releaser& releaser, PoolOwner& owner)
      : state_(state), releaser_(releaser), owner_(owner), synchronous_(state.lock()->traits.synchronous) {}

  // Gives back all idle memory, waiting for the work that still uses it. Returns the bytes given back.
  Bytes emptyCache(Waiting waiting);
  // The same in the background.
  void emptyCacheLater();
  // Others may have grown into the headroom since the pool last did. The cache then makes way.
  void keepHeadroom();
  // Has workOnce() called, soon and then repeatedly, for as long as there is work.
  void wakeIfNeeded() noexcept;
  // One round of work on the pending list, which waits for no other thread. Returns whether none is left.
  bool workOnce();

 private:
  enum class Task : std::uint8_t {
    Asleep,
    Woken,   // since the last round that found no work left
    Dozing,  // one more round without a wake() ends the task; until then, a steady loop need not restart it
  };

  void wake() noexcept;
  void settleDormantStreams();
  void releaseWhatIsReady(bool waitForOtherThreads);
  std::optional<Bytes> releasedBytesForHeadroom(Memory& memory);

  Guarded<PoolState>& state_;
  Releaser& releaser_;
  PoolOwner& owner_;
  const bool synchronous_;
  std::atomic<Task> task_ = Task::Asleep;
  // Shared by background work. Once a closed pool has had it alone, none of that holds the pool's context.
  std::shared_mutex working_;
};

}  // namespace cuda_allocator
