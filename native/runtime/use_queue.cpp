#include "runtime/use_queue.h"

namespace cuda_allocator {
namespace {

constexpr std::chrono::milliseconds kShortestTurn(500);
constexpr int kTurnOverSwap = 10;
// A turn doubles each time that it is cut off, so that long work ends in few swaps.
constexpr unsigned kMostDoublings = 2;
constexpr std::chrono::milliseconds kShortestPause(50);

}  // namespace

UseQueue& UseQueue::instance() {
  static UseQueue& queue = *new UseQueue();  // never destroyed: background threads outlive main
  return queue;
}

UseQueue::Uses& UseQueue::listOf(const Use& use) {
  if (use.state_ == Use::State::Active) return use.kind == Use::Kind::Run ? runs_ : holds_;
  return use.state_ == Use::State::Waiting ? waiting_ : announced_;
}

void UseQueue::announce(Use& use) {
  deviceOf(*use.pool);  // so that later calls allocate nothing
  use.position_ = announced_.insert(announced_.end(), &use);
  use.order_ = ++lastOrder_;
  // A sleep that waits for a use also waits for what that use has begun.
  if (const Use* sleep = use.pool->usage.sleep; sleep && use.isWithinUseOf(use.pool.get()))
    use.order_ = sleep->order_ - 1;
  use.pool->usage.begun++;
  if (use.kind == Use::Kind::Sleep) use.pool->usage.sleep = &use;
  if (use.session_ && !use.within_.empty()) admit();  // a run that it is behind may now have to go first
}

void UseQueue::move(Use& use, Use::State next) noexcept {
  PoolUsage& usage = use.pool->usage;
  if (next == Use::State::Active && usage.active == 0 && !hasJustBeenUsed(*use.pool)) usage.turnBegan = Clock::now();
  if (next == Use::State::Active) usage.active++;
  if (use.state_ == Use::State::Active) {
    usage.active--;
    usage.lastUse = Clock::now();
    memoryChanges++;
  }
  Uses& from = listOf(use);
  const bool waited = std::exchange(use.state_, next) == Use::State::Waiting;
  Uses& to = listOf(use);
  auto place = to.end();
  while (&to == &waiting_ && place != to.begin() && (*std::prev(place))->order_ > use.order_) --place;
  to.splice(place, from, use.position_);
  use.crowdedIn_ = Use::Scope::None;
  use.drainsRuns_ = false;
  if (waited && use.listener_) std::exchange(use.listener_, nullptr)();
  changed.notify_all();
}

void UseQueue::request(Use& use) noexcept {
  use.givesWay_ = false;
  // A run that is tried again, or waited for its inputs, reaches its session's thread behind later ones. A sleep
  // between the two would wait for the first and hold off the second, so the second takes the first's place.
  if (use.kind == Use::Kind::Run && use.pool->usage.sleep) {
    for (const Use* other : announced_) {
      if (other->session_ == use.session_) use.order_ = std::min(use.order_, other->order_);
    }
  }
  move(use, Use::State::Waiting);
  if (mayBegin(use)) move(use, Use::State::Active);
}

void UseQueue::leave(Use& use, Use::State next) noexcept {
  if (use.kind == Use::Kind::Run && use.state_ == Use::State::Active && next == Use::State::Ended)
    deviceOf(*use.pool).runsCompleted++;
  move(use, next);
  PoolUsage& usage = use.pool->usage;
  if (next == Use::State::Ended) {
    announced_.erase(use.position_);
    usage.begun--;
    if (usage.sleep == &use) usage.sleep = nullptr;
  }
  if (use.kind != Use::Kind::Hold || usage.active == 0) admit();
}

void UseQueue::fail(Use& use, const std::exception_ptr& failure) noexcept {
  use.failure_ = failure;
  move(use, Use::State::Announced);
}

void UseQueue::admit() noexcept {
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    if (Use& use = **next++; mayBegin(use)) move(use, Use::State::Active);
  }
}

bool UseQueue::inScope(const ManagedPool& pool, Use::Scope scope, const ManagedPool& other) {
  return scope == Use::Scope::Device ? pool.sharesMemoryWith(other) : scope == Use::Scope::Pool && &pool == &other;
}

bool UseQueue::needsWake(const Use& use) {
  const PoolUsage& usage = use.pool->usage;
  if (use.kind == Use::Kind::Sleep || (usage.sleep && usage.sleep->order_ < use.order_)) return false;
  return usage.swapping || (use.pool->asleep() && !use.pool->closed());
}

bool UseQueue::holdsUpUseOf(const Use& use, const ManagedPool* target) const {
  const auto isBehind = [&](const Use* other) {
    return other->session_ == use.session_ && other->isWithinUseOf(target);
  };
  return use.isWithinUseOf(target) || (use.session_ && std::ranges::any_of(announced_, isBehind));
}

bool UseQueue::mayBegin(Use& use) {
  ManagedPool& pool = *use.pool;
  const PoolUsage& usage = pool.usage;
  use.crowdedIn_ = Use::Scope::None;
  if (usage.swapping) return false;
  if (use.kind == Use::Kind::Sleep) {
    const auto isEarlier = [&](const Use* other) { return other->pool == use.pool && other->order_ < use.order_; };
    return usage.active == 0 && std::ranges::none_of(announced_, isEarlier) &&
           std::ranges::none_of(waiting_, isEarlier);
  }
  if (usage.sleep && usage.sleep->order_ < use.order_) {
    // The sleep may be waiting for a use that waits for this one.
    const bool isHeld = usage.active > 0 && usage.sleep->state_ != Use::State::Active;
    if (!isHeld || !(holdsUpUseOf(use, &pool) || holdsUpUseOf(use, nullptr))) return false;
  }
  if (needsWake(use)) return false;
  // Whoever waits for this pool's room may be waiting for the caller's own use to end.
  if (pool.sleepsByItself() && othersWantRoom(use) && turnIsOver(pool) && !holdsUpUseOf(use, nullptr)) return false;
  if (use.kind != Use::Kind::Run) return true;
  for (const Use::Scope scope : {Use::Scope::Pool, Use::Scope::Device}) {
    if (!fitsBesideRuns(use, scope)) use.crowdedIn_ = scope;
  }
  return use.crowdedIn_ == Use::Scope::None;
}

bool UseQueue::othersWantRoom(const Use& use) const {
  const auto isRival = [&](const Use* other) {
    return other->pool != use.pool && other->pool->sharesMemoryWith(*use.pool);
  };
  for (const Use* other : waiting_) {
    if (other->order_ < use.order_ && isRival(other) && needsWake(*other)) return true;
  }
  return std::ranges::any_of(
      runs_, [&](const Use* run) { return isRival(run) && run->isShort() && run->shortIn_ == Use::Scope::Device; });
}

bool UseQueue::fitsBesideRuns(const Use& use, Use::Scope scope) {
  const auto nested = [&] { return holdsUpUseOf(use, nullptr); };
  for (const Use* other : waiting_) {
    if (other->order_ >= use.order_) break;
    const bool holdsOff =
        other->crowdedIn_ == scope || (other->drainsRuns_ && !nested() && scope == Use::Scope::Device);
    if (holdsOff && inScope(*use.pool, scope, *other->pool)) return false;
  }
  const RunBudget& budget = scope == Use::Scope::Pool ? use.pool->usage.budget : deviceOf(*use.pool).budget;
  const bool hasBudget = Clock::now() < budget.until;
  Bytes needed = use.expected_.value_or(kLargestSize);
  for (const Use* run : runs_) {
    if (!inScope(*use.pool, scope, *run->pool)) continue;
    // A run that is short may be waiting for the caller's own use to end.
    if (run->isShort() && nested() && run->pool != use.pool) continue;
    needed += std::max(run->expected_.value_or(kLargestSize), run->usedBytes());
    const bool wantsAll = use.aloneIn_ == scope || run->aloneIn_ == scope || (run->isShort() && run->shortIn_ == scope);
    if (wantsAll || (hasBudget && needed > budget.bytes)) return false;
  }
  return true;
}

void UseQueue::noteActivity(ManagedPool& pool) {
  pool.usage.lastUse = std::max(pool.usage.lastUse, pool.swapFigures().lastWork);
}

bool UseQueue::turnIsOver(ManagedPool& pool) {
  const auto turn = std::max<Clock::duration>(kShortestTurn, kTurnOverSwap * pool.swapFigures().cost);
  return Clock::now() - pool.usage.turnBegan > turn * (1 << std::min(pool.usage.interruptions, kMostDoublings));
}

bool UseQueue::hasJustBeenUsed(ManagedPool& pool) {
  return Clock::now() - pool.usage.lastUse < std::max<Clock::duration>(kShortestPause, pool.swapFigures().cost);
}

// A run that its session has not yet reached is stuck only behind one that is.
bool UseQueue::isStuck(const Use& use) const {
  if (use.state_ != Use::State::Announced) return use.state_ == Use::State::Waiting || use.isShort();
  const auto isAhead = [&](const Use* other) { return other->session_ == use.session_ && isStuck(*other); };
  return use.session_ && (std::ranges::any_of(waiting_, isAhead) || std::ranges::any_of(runs_, isAhead));
}

// By a run that is short, or by a holder all of whose work is stuck.
bool UseQueue::keepsAwakeForGood(const ManagedPool& pool) const {
  if (std::ranges::any_of(runs_, [&](const Use* run) { return run->pool.get() == &pool && run->isShort(); }))
    return true;
  std::map<const Use*, bool> allStuck;
  for (const Uses* uses : {&announced_, &waiting_, &runs_}) {
    for (const Use* use : *uses) {
      for (const std::shared_ptr<Use>& outer : use->within_) {
        if (outer->pool.get() != &pool || outer->state_ != Use::State::Active) continue;
        bool& stuck = allStuck.try_emplace(outer.get(), true).first->second;
        stuck = stuck && isStuck(*use);
      }
    }
  }
  return std::ranges::any_of(allStuck, [](const auto& holder) { return holder.second; });
}

bool UseQueue::anotherWillSleep(const Use& waiter, const std::vector<PoolPtr>& others) const {
  return std::ranges::any_of(others, [&](const PoolPtr& pool) {
    if (Clock::now() < pool->usage.leavesUntil) return true;
    // A sleep that has not begun may be waiting for the waiter.
    const bool isGoingToSleep = pool->usage.sleep && pool->usage.sleep->state_ == Use::State::Active;
    if (pool->usage.swapping || isGoingToSleep) return !waiter.isWithinUseOf(pool.get());
    if (!pool->sleepsByItself() || pool->closed() || Clock::now() < pool->usage.nextSwapTry) return false;
    return pool->counters().reservedBytes > 0 && !waiter.isWithinUseOf(pool.get()) && !keepsAwakeForGood(*pool);
  });
}

}  // namespace cuda_allocator
