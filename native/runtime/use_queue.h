// Every use in the process, and the rules for when one gets its turn. All of it runs under `mutex`, which is never held
// across a driver call.
#pragma once

#include <condition_variable>
#include <map>

#include "runtime/use.h"

namespace cuda_allocator {

class UseQueue {
 public:
  using Lock = std::unique_lock<std::mutex>;
  using Clock = std::chrono::steady_clock;
  using Uses = std::list<Use*>;
  struct DeviceUsage {
    RunBudget budget;
    bool servesWakes = false;
    std::uint64_t runsCompleted = 0;
  };

  static UseQueue& instance();

  void announce(Use& use);
  void request(Use& use) noexcept;
  // To Announced or Ended.
  void leave(Use& use, Use::State next) noexcept;
  void fail(Use& use, const std::exception_ptr& failure) noexcept;
  void sendToBack(Use& use) noexcept { use.order_ = ++lastOrder_; }
  // Gives their turn to all that may have it.
  void admit() noexcept;

  // In order.
  const Uses& waiting() const { return waiting_; }
  // Those that are active.
  const Uses& runs() const { return runs_; }
  DeviceUsage& deviceOf(const ManagedPool& pool) { return devices_[{pool.backend.kind, pool.ordinal}]; }

  static bool inScope(const ManagedPool& pool, Use::Scope scope, const ManagedPool& other);
  static bool needsWake(const Use& use);
  // As Use::isWithinUseOf, and also for a run that such a run is behind, on their session's thread.
  bool holdsUpUseOf(const Use& use, const ManagedPool* target) const;
  // Notices allocations and copies that were made outside any use.
  static void noteActivity(ManagedPool& pool);
  // A pool that is busy keeps its place for a turn, and through the short pauses between a generation's runs.
  static bool turnIsOver(ManagedPool& pool);
  static bool hasJustBeenUsed(ManagedPool& pool);
  // Whether another of these pools will in time be free to sleep, although `waiter` goes on waiting, or is closing.
  bool anotherWillSleep(const Use& waiter, const std::vector<PoolPtr>& others) const;

  std::mutex mutex;
  std::condition_variable changed;
  std::atomic<std::uint64_t> memoryChanges = 0;  // uses that have given up their turn, and sleeps

 private:
  Uses& listOf(const Use& use);
  void move(Use& use, Use::State next) noexcept;
  bool mayBegin(Use& use);
  bool othersWantRoom(const Use& use) const;
  bool fitsBesideRuns(const Use& use, Use::Scope scope);
  bool isStuck(const Use& use) const;
  bool keepsAwakeForGood(const ManagedPool& pool) const;

  Uses announced_, waiting_, holds_, runs_;
  std::uint64_t lastOrder_ = 0;
  std::map<std::pair<BackendKind, int>, DeviceUsage> devices_;
};

}  // namespace cuda_allocator
