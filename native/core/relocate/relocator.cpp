#include "core/relocate/relocator.h"

#include "core/release/eviction.h"
#include "core/relocate/sleep.h"
#include "core/support/errors.h"

namespace cuda_allocator {
namespace {

using Clock = std::chrono::steady_clock;

void markAsleep(PoolState& state) {
  checkCanSleep(state);
  state.demandBeforeSleep = state.history.demand;
  state.setPresence(Presence::Asleep);
}

}  // namespace

Relocator::Turn::Turn(Guarded<PoolState>& state, bool (*stillWanted)(const PoolState&)) : state_(state) {
  state_.waitUntil([&](PoolState& locked) {
    if (stillWanted && !stillWanted(locked)) return true;
    return taken_ = !std::exchange(locked.relocating, true);
  });
}

Relocator::Turn::~Turn() {
  if (!taken_) return;
  const auto state = state_.lock();
  state->relocating = false;
  state.notify();
}

// However the work ends, what it left in the pending list is given back.
template <class Work>
void Relocator::relocate(const Turn& /*turn*/, Work work) {
  const auto tidyUp = [](Relocator* self) noexcept {
    try {
      evictEmptyRanges(*self->state_.lock());
      self->releaser_.runAll();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the background does it
    }
    self->maintenance_.wakeIfNeeded();
    self->timers_.start();
    self->owner_.holdingChanged();
  };
  const std::unique_ptr<Relocator, decltype(tidyUp)> howeverItEnds(this, tidyUp);
  Relocation relocation(state_, releaser_, owner_);
  work(relocation);
}

// The caller may hold an Access, for which a sleep that has the turn is waiting. So a sleep ends the wait for the turn.
void Relocator::ensureAwake() {
  if (state_.lock()->presence == Presence::Awake) return;
  const Turn turn(state_, [](const PoolState& state) {
    return state.presence == Presence::Interrupted || (state.presence == Presence::Asleep && state.settings.sleepAfter);
  });
  if (state_.lock()->presence == Presence::Asleep) {
    if (!state_.lock()->settings.sleepAfter) throw asleepError();
    try {
      return turn ? wake(turn) : ensureAwake();
    } catch (const OutOfMemory&) {
      throw OutOfMemory(
          "Out of memory: the allocator is asleep, and there is no room to wake it now. Inside allocator.use(), this "
          "call would wait for room.");
    }
  }
  if (!turn) return;
  relocate(turn, [&](Relocation& relocation) {
    try {
      startEmptying(*state_.lock());
      relocation.restoreOrRefuseWork();
    } catch (const OutOfMemory&) {
      throw interruptedError();
    }
  });
}

Relocator::Access::Access(Relocator& relocator) : state_(relocator.state_) {
  for (;; relocator.ensureAwake()) {
    const auto state = state_.lock();
    if (state->presence != Presence::Awake) continue;
    state->accesses++;
    state->noteWork();
    return;
  }
}

Relocator::Access::~Access() {
  const auto state = state_.lock();
  if (--state->accesses == 0) state.notify();
}

bool Relocator::mayCompact() {
  if (state_.lock()->retaining) return false;
  const std::shared_ptr<Stream> stream = state_.lock()->layout.lanes[kDefaultLane].stream;
  return !stream || !Captures::instance().anyOn(stream->device());
}

Bytes Relocator::compact(const Owns& owns) {
  ensureAwake();
  if (!mayCompact()) return 0;
  Bytes released = maintenance_.emptyCache(Waiting::Device);
  if (state_.lock()->ranges.all().empty()) return released;
  try {
    relocate(Turn(state_), [&](Relocation& relocation) {
      if (state_.lock()->presence == Presence::Awake) released += compactHandles(relocation, owns);
    });
  } catch (const OutOfMemory&) {
    throw interruptedError();
  }
  return released;
}

Bytes Relocator::compactableBytes(const Owns& owns) {
  if (!mayCompact()) return 0;
  const auto state = state_.lock();
  return state->presence == Presence::Awake ? cuda_allocator::compactableBytes(*state, owns) : 0;
}

bool Relocator::beginSleep() {
  const auto state = state_.lock();
  if (state->presence == Presence::Asleep) return false;
  markAsleep(*state);
  state.notify();
  return true;
}

void Relocator::finishSleep() { finishSleep(Turn(state_)); }

bool Relocator::sleepOnceQuiet(bool wait) {
  const auto quiet = [](const PoolState& state) { return state.misses == 0 && state.accesses == 0; };
  const Turn turn(state_, wait ? nullptr : +[](const PoolState& state) { return !state.relocating; });
  for (; turn; state_.waitUntil(quiet)) {
    const auto state = state_.lock();
    if (state->presence == Presence::Asleep) return true;
    if (!quiet(*state) && !wait) return false;
    if (!quiet(*state)) continue;
    if (state->closed) throw PoolClosed();
    markAsleep(*state);
    break;
  }
  if (turn) finishSleep(turn);
  return static_cast<bool>(turn);
}

void Relocator::finishSleep(const Turn& turn) {
  const Clock::time_point start = Clock::now();
  relocate(turn, [&](Relocation& relocation) {
    try {
      {
        const auto state = state_.lock();
        state->setPresence(Presence::Asleep);  // again, as another thread's compact() may have just ended
        state.notify();
      }
      waitUntilUnused(relocation);
      maintenance_.emptyCache(Waiting::Device);
      moveToHost(relocation);
      shrinkAbsentHandles(relocation);
    } catch (const std::exception&) {
      relocation.restoreOrRefuseWork();
      throw;
    }
  });
  state_.lock()->accounts.countSwap(false, Clock::now() - start);
  owner_.holdingChanged();
}

void Relocator::wake() {
  if (state_.lock()->presence != Presence::Asleep) return ensureAwake();
  wake(Turn(state_));
}

void Relocator::wake(const Turn& turn) {
  if (state_.lock()->presence != Presence::Asleep) return;  // another call had the turn first
  const Clock::time_point start = Clock::now();
  relocate(turn, [&](Relocation& relocation) {
    startEmptying(*state_.lock());  // what was freed meanwhile need not come back
    releaser_.runAll();
    moveToDevice(relocation);
    state_.lock()->accounts.countSwap(true, Clock::now() - start);
  });
}

void Relocator::cancelSleep() noexcept { state_.lock()->setPresence(Presence::Interrupted); }

}  // namespace cuda_allocator
