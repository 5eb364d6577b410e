#include "runtime/run_shortage.h"

namespace cuda_allocator {
namespace {

// Nothing announces that a turn is over, or that a program has freed a buffer.
constexpr std::chrono::milliseconds kBetweenLooks(10);
constexpr std::chrono::seconds kBudgetLasts(10);
// For room that seems to have come just after a try. Under other traffic it always seems so.
constexpr unsigned kMostLateTries = 8;
// Runs inside uses keep each other's pools awake. If it does not help that one gives way, another takes its turn at
// that. In the end one is refused, so that its use can end.
constexpr unsigned kFutileTriesInTurn = 3;
constexpr unsigned kMostFutileTries = 6;

}  // namespace

// Returns whether to try again.
bool RunShortage::waitForRoom(std::uint64_t changesAtLastTry, unsigned& lateTries) {
  if (bytes_ > pool_.counters().limitBytes) return false;
  UseQueue& queue = UseQueue::instance();
  UseQueue::Lock lock(queue.mutex);
  run_.shortThreads_++;
  run_.shortIn_ = scope_;
  queue.changed.notify_all();
  const auto endShortage = [&](Use* run) noexcept {
    if (!lock) lock.lock();
    run->shortThreads_--;
  };
  const std::unique_ptr<Use, decltype(endShortage)> howeverItEnds(&run_, endShortage);
  queue.admit();
  for (bool waited = false;; waited = true) {
    const std::uint64_t changesAtLook = queue.memoryChanges;
    const Outlook outlook = look(lock);
    if (run_.cancelled_) throw std::runtime_error("The run was cancelled");
    if (std::exchange(run_.refused_, false)) return false;
    if (run_.givesWay_) throw GaveWay();
    if (waited && outlook.fitsNow) return true;
    if (!hasHope(outlook)) {
      const bool mayFit =
          outlook.fitsNow ? queue.memoryChanges != changesAtLastTry : queue.memoryChanges != changesAtLook;
      if (mayFit && lateTries++ < kMostLateTries) return true;
      Use* loser = chooseWhoGivesWay();
      if (!loser) return false;
      loser->givesWay_ = true;
      loser->refused_ = ++futileTriesOf(*loser) > kMostFutileTries && loser->isWithinUseOf(nullptr);
      loser->aloneIn_ = scope_;
      loser->pool->usage.turnBegan = {};
      queue.changed.notify_all();
      continue;
    }
    queue.changed.wait_for(lock, kBetweenLooks);
  }
}

// A try that fails costs every pool on the device its cache.
RunShortage::Outlook RunShortage::look(UseQueue::Lock& lock) {
  Bytes ofSleepers = 0;
  for (const PoolPtr& other : others_) {
    const Counters count = other->counters();
    if (other->sleepsByItself() || other->usage.sleep || other->closed()) ofSleepers += count.reservedBytes;
  }
  lock.unlock();
  const std::optional<Bytes> room = Swapper::roomFor(pool_, others_);
  const auto fitsWith = [&](Bytes more) {
    return pool_.mostObtainable(bytes_, false, room ? *room + more : kLargestSize) >= bytes_;
  };
  const Outlook outlook{fitsWith(Swapper::sleepableBeside(pool_)), fitsWith(ofSleepers)};
  lock.lock();
  return outlook;
}

bool RunShortage::hasHope(const Outlook& outlook) const {
  const UseQueue& queue = UseQueue::instance();
  const auto willEnd = [&](const Use* other) {
    return other != &run_ && !other->isShort() && UseQueue::inScope(*run_.pool, scope_, *other->pool);
  };
  return std::ranges::any_of(queue.runs(), willEnd) ||
         (scope_ == Use::Scope::Device && outlook.fitsOnceOthersSleep && queue.anotherWillSleep(run_, others_));
}

unsigned& RunShortage::futileTriesOf(Use& run) {
  const std::uint64_t completed = UseQueue::instance().deviceOf(*run.pool).runsCompleted;
  if (std::exchange(run.runsCompleted_, completed) != completed) run.futileTries_ = 0;
  return run.futileTries_;
}

// Null if the run does not fit by itself.
Use* RunShortage::chooseWhoGivesWay() {
  UseQueue& queue = UseQueue::instance();
  const auto competes = [&](const Use* other) { return UseQueue::inScope(*run_.pool, scope_, *other->pool); };
  const auto rank = [](Use* run) {
    return std::tuple(-static_cast<int>(futileTriesOf(*run) / kFutileTriesInTurn), run->pool->usage.turnBegan,
                      run->order_);
  };
  Use* latest = &run_;
  RunBudget budget{0, UseQueue::Clock::now() + kBudgetLasts};
  std::size_t runs = 0;
  for (Use* run : queue.runs()) {
    if (!competes(run)) continue;
    runs++;
    budget.bytes += run->usedBytes();
    if (rank(run) > rank(latest)) latest = run;
  }
  if (runs > 1) {
    (scope_ == Use::Scope::Pool ? run_.pool->usage.budget : queue.deviceOf(pool_).budget) = budget;
    return latest;
  }
  // Work that waits inside another use keeps that use's pool awake. If it goes first, that may end.
  run_.triedAlone_ = true;
  const auto mayEndItsUse = [&](const Use* use) {
    return competes(use) && use->isWithinUseOf(nullptr) && use->within_ != run_.within_ && !use->triedAlone_;
  };
  if (scope_ != Use::Scope::Device || std::ranges::none_of(queue.waiting(), mayEndItsUse)) return nullptr;
  queue.sendToBack(run_);
  return &run_;
}

}  // namespace cuda_allocator
