// A claim on a pool: that it stay awake, that a model may load or run in it, or that it go to sleep.
// Uses wait their turn, first come first served among all the threads and pools of a device.
#pragma once

#include <functional>
#include <list>

#include "runtime/managed_pool.h"

namespace cuda_allocator {

class UseQueue;

class Use {
 public:
  enum class Kind : std::uint8_t {
    Hold,   // keeps the pool awake, and wakes one that has `sleepAfter`
    Wake,   // the same, and wakes any pool
    Run,    // a Hold that allocates as it goes, and so also waits for the runs that it would not fit beside
    Sleep,  // waits for the earlier uses, and holds off the later ones
  };
  enum class State : std::uint8_t {
    Announced,  // it has its place in the order, and does not want its turn yet
    Waiting,
    Active,
    Ended,
  };
  // Which other runs a run competes with.
  enum class Scope : std::uint8_t { None, Pool, Device };

  // `within` is what the caller holds, and so cannot let go of while this waits. Runs of one `session` go one by one.
  // Throws WrongState for a pool that sleeps until it is told to wake, and for a sleep within a use of its pool.
  Use(PoolPtr pool, Kind kind, std::vector<std::shared_ptr<Use>> within, const void* session = nullptr);
  ~Use() { end(); }
  Use(const Use&) = delete;
  Use& operator=(const Use&) = delete;

  // Asks for its turn, and returns whether it has it now.
  bool request();
  // Calls back once, on any thread, when it no longer waits.
  void whenAnswered(std::function<void()> listener);
  // Throws why it did not get its turn.
  void check();
  // Asks, blocks and checks. A run says how many bytes it expects to allocate, if it knows.
  void wait(std::optional<Bytes> expected);
  // Gives up its turn, and keeps its place.
  void pause() noexcept;
  // Any wait ends in failure from now on. Returns whether the use has its turn.
  bool cancel() noexcept;
  void end() noexcept;

  // Of a run, from any thread.
  void noteAllocated(std::int64_t bytes) noexcept;
  // It reads a buffer of that pool, which cannot sleep meanwhile.
  void noteReads(const ManagedPool& other);
  Bytes peakBytes() const { return static_cast<Bytes>(peak_.load()); }

  const PoolPtr pool;
  const Kind kind;

 private:
  friend class RunShortage;
  friend class Swapper;
  friend class UseQueue;

  bool isWithinUseOf(const ManagedPool* target) const;
  bool isShort() const { return shortThreads_ > 0 && !givesWay_; }
  Bytes usedBytes() const { return static_cast<Bytes>(std::max<std::int64_t>(0, used_)); }

  std::atomic<std::int64_t> used_ = 0;
  std::atomic<std::int64_t> peak_ = 0;

  // The rest is guarded by the queue's mutex.
  const std::vector<std::shared_ptr<Use>> within_;
  const void* const session_;
  std::vector<const ManagedPool*> reads_;
  std::uint64_t order_ = 0;
  State state_ = State::Announced;
  std::list<Use*>::iterator position_;
  std::function<void()> listener_;
  std::exception_ptr failure_;
  bool cancelled_ = false;
  bool drainsRuns_ = false;  // it waits for a wake, for which the device's runs must end

  std::optional<Bytes> expected_;
  Scope crowdedIn_ = Scope::None;  // it waits for the runs there
  Scope shortIn_ = Scope::None;
  Scope aloneIn_ = Scope::None;
  unsigned shortThreads_ = 0;
  bool givesWay_ = false;  // it is to fail, and then run again
  bool triedAlone_ = false;
  bool refused_ = false;  // it is to fail for good
  // How often it has given way since a run last completed on its device, and how many had completed then.
  unsigned futileTries_ = 0;
  std::uint64_t runsCompleted_ = 0;
};

}  // namespace cuda_allocator
