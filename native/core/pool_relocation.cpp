// The calls of Pool that move memory from under live blocks.
#include <thread>

#include "core/eviction.h"
#include "core/pool.h"
#include "core/sleep.h"

namespace cuda_allocator {

// However the work ends, what it left in the pending list is given back.
template <class Work>
void Pool::relocate(const std::unique_lock<std::mutex>& /*relocating*/, Work work) {
  const auto tidyUp = [](Pool* pool) noexcept {
    try {
      evictEmptyRanges(*pool->state_.lock());
      pool->releaser_.runAll();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the background does it
    }
    pool->wakeIfNeeded();
    pool->maintenance_.watch();
  };
  const std::unique_ptr<Pool, decltype(tidyUp)> howeverItEnds(this, tidyUp);
  Relocation relocation(state_, releaser_, owner_);
  work(relocation);
}

template <class Work>
void Pool::relocate(Work work) {
  relocate(std::unique_lock(relocating_), work);
}

void Pool::ensureAwake() {
  const auto interrupted = [&] {
    const Presence presence = state_.lock()->presence;
    if (presence == Presence::Asleep) throw asleepError();
    return presence == Presence::Interrupted;
  };
  // It must not block on the mutex: the caller may hold an Access, for which a sleep that holds the mutex is waiting.
  std::unique_lock relocating(relocating_, std::defer_lock);
  for (;; std::this_thread::sleep_for(std::chrono::microseconds(100))) {
    if (!interrupted()) return;
    if (relocating.try_lock()) break;
  }
  relocate(relocating, [&](Relocation& relocation) {
    if (!interrupted()) return;
    try {
      startEmptying(*state_.lock());
      relocation.restoreOrRefuseWork();
    } catch (const OutOfMemory&) {
      throw interruptedError();
    }
  });
}

Pool::Access::Access(Pool& pool) : pool_(pool) {
  for (;; pool.ensureAwake()) {
    const auto state = pool.state_.lock();
    if (state->presence != Presence::Awake) continue;
    state->accesses++;
    return;
  }
}

Pool::Use::Use(Pool& pool) : pool_(pool) {
  const Access awake(pool);
  const auto state = pool.state_.lock();
  if (state->drowsy || state->presence == Presence::Asleep) throw asleepError();
  state->uses++;
}

Pool::Use::~Use() {
  const auto state = pool_.state_.lock();
  if (--state->uses == 0) state.notify();
}

bool Pool::refuseUses() {
  const auto state = state_.lock();
  state->drowsy = true;
  return state->uses > 0;
}

void Pool::waitForUses() {
  state_.waitUntil([](const PoolState& state) { return state.uses == 0; });
}

bool Pool::mayCompact() {
  if (state_.lock()->retaining) return false;
  const std::shared_ptr<Stream> stream = state_.lock()->layout.lanes[kDefaultLane].stream;
  return !stream || !Stream::anyCapturing(stream->device());
}

Bytes Pool::compact(const Owns& owns) {
  ensureAwake();
  if (!mayCompact()) return 0;
  Bytes released = emptyCache();
  if (state_.lock()->ranges.all().empty()) return released;
  try {
    relocate([&](Relocation& relocation) {
      if (state_.lock()->presence == Presence::Awake) released += compactHandles(relocation, owns);
    });
  } catch (const OutOfMemory&) {
    throw interruptedError();
  }
  return released;
}

Bytes Pool::compactableBytes(const Owns& owns) {
  if (!mayCompact()) return 0;
  const auto state = state_.lock();
  return state->presence == Presence::Awake ? cuda_allocator::compactableBytes(*state, owns) : 0;
}

bool Pool::beginSleep() {
  const auto state = state_.lock();
  state->drowsy = false;
  if (state->presence == Presence::Asleep) return false;
  checkCanSleep(*state);
  if (state->unwatched > 0) {
    throw WrongState(
        "A session in a thread that never called attach() has memory in this allocator, and may be running. Give the "
        "options to attach(ort, options) in that thread before it creates the session.");
  }
  state->setPresence(Presence::Asleep);
  return true;
}

void Pool::finishSleep() {
  relocate([&](Relocation& relocation) {
    try {
      state_.lock()->setPresence(Presence::Asleep);  // again, as another thread's compact() may have just ended
      waitUntilUnused(relocation);
      releaseIdle(Waiting::Device);
      moveToHost(relocation);
    } catch (const std::exception&) {
      relocation.restoreOrRefuseWork();
      throw;
    }
  });
}

void Pool::wake() {
  if (state_.lock()->presence != Presence::Asleep) return ensureAwake();
  relocate([&](Relocation& relocation) {
    startEmptying(*state_.lock());  // what was freed meanwhile need not come back
    releaser_.runAll();
    moveToDevice(relocation);
  });
}

void Pool::cancelSleep() noexcept { state_.lock()->setPresence(Presence::Interrupted); }

}  // namespace cuda_allocator
