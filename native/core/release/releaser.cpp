#include "core/release/releaser.h"

#include <thread>

#include "core/memory/retired_ranges.h"
#include "core/memory/sources.h"
#include "core/release/eviction.h"

namespace cuda_allocator {
namespace {

// Another process may hold a segment for hours, so nobody must count on its going.
void setBlocked(Accounts& accounts, Pending& entry, bool blocked) {
  if (std::exchange(entry.blocked, blocked) != blocked) accounts.setBlocked(entry.blocks->size, blocked);
}

}  // namespace

void Releaser::pollStream(Fence fence) {
  try {
    while (fence.stream->reached(fence.ticket)) {
      const auto state = state_.lock();
      state->pending.advance(*fence.stream);
      const std::optional<Fence> next = state->pending.earliestOn(fence.stream.get());
      if (!next) return;
      fence.ticket = next->ticket;
    }
  } catch (const BackendError&) {  // NOLINT(bugprone-empty-catch): its memory stays pending
  }
}

Bytes Releaser::poll(const Stream* stream) {
  const std::optional<Fence> fence = state_.lock()->pending.earliestOn(stream);
  if (fence) pollStream(*fence);
  return cleanWhatIsReady();
}

void Releaser::pollAll() {
  const std::vector<Fence> fences = state_.lock()->pending.nextEarliest(PendingList::kEveryStream);
  for (const Fence& fence : fences) pollStream(fence);
  cleanWhatIsReady();
}

Bytes Releaser::cleanWhatIsReady() {
  PendingList::Entries finished;
  const auto state = state_.lock();
  const Bytes before = state->accounts.held();
  for (PendingList::Entries& ready = state->pending.ready(Fate::Reuse); !ready.empty();)
    reuseIn(*state, state->layout.lanes[kCleanLane], ready.front(), finished);
  return minusOrZero(state->accounts.held(), before);
}

// Returns whether memory went back, which it does not while the handle is mapped elsewhere too.
bool Releaser::callDriver(Pending& entry, Memory& memory) {
  const Block& block = *entry.blocks;
  if (!entry.granted) return false;
  if (entry.isRange) {
    const std::shared_ptr<Memory> keeper = [&] {
      const auto state = state_.lock();
      return state->retiresRanges ? state->memory : nullptr;
    }();
    keeper ? retireRange(keeper, {block.address, block.size})
           : VirtualSource(memory).unreserve(block.address, block.size);
    return false;
  }
  if (!entry.handle) {
    if (block.sizeClass == SizeClass::Alias) return false;
    SegmentSource(memory, entry.custom.get()).free(block.address, block.size);
    return true;
  }
  if (entry.mapped) VirtualSource(memory).unmap(block.address, block.size);
  {
    const auto state = state_.lock();
    if (std::exchange(entry.mapped, false)) state->accounts.unmapped();
    if (entry.handle->references > 1) {
      std::exchange(entry.handle, nullptr)->references--;
      return false;
    }
  }
  VirtualSource(memory).release(entry.handle->id, block.size);
  return true;
}

std::optional<Bytes> Releaser::runOne(Fate fate) {
  Pending* entry = nullptr;
  Memory* memory = nullptr;
  PendingList::Entries finished;
  {
    const auto state = state_.lock();
    if (state->pending.ready(fate).empty()) return std::nullopt;
    entry = &state->pending.ready(fate).front();
    if (entry->endsRetention) {
      state->pending.end(*entry, finished);
      state->endRetention();
      startEmptying(*state);
      return 0;
    }
    state->pending.start(*entry);
    memory = state->memory.get();
  }
  Block* block = entry->blocks;
  const Bytes size = block->size;
  const bool inAlias = !entry->isRange && block->sizeClass == SizeClass::Alias;
  const bool leavesHole = inAlias || (entry->handle && block->sizeClass != SizeClass::Empty);
  bool released = false;
  try {
    released = callDriver(*entry, *memory);
  } catch (const std::exception&) {
    const auto state = state_.lock();
    state.notify();
    lastRefusal_ = std::current_exception();
    if (entry->custom) setBlocked(state->accounts, *entry, true);
    state->pending.requeue(*entry);
    return size;
  }
  if (released) owner_.released(size);

  const auto tell = [](PoolOwner* owner) { owner->holdingChanged(); };
  const std::unique_ptr<PoolOwner, decltype(tell)> onceUnlocked(released ? &owner_ : nullptr, tell);
  const auto state = state_.lock();
  state.notify();
  setBlocked(state->accounts, *entry, false);
  if (released) state->accounts.released(size);
  if (!entry->granted) state->accounts.dropAbsent(size);
  state->pending.end(*entry, finished);
  if (!leavesHole) {
    state->layout.nodes.push(block);
    return size;
  }
  makeHole(*state, block, fate == Fate::Empty);
  return released || fate == Fate::Undo ? size : 0;
}

void Releaser::run(Fate fate, Bytes bytes) {
  // Counted first, as an entry that the driver refuses goes to the back of the queue.
  for (std::size_t left = state_.lock()->pending.ready(fate).size(); left > 0 && bytes > 0; left--) {
    const std::optional<Bytes> size = runOne(fate);
    if (!size) return;
    bytes = minusOrZero(bytes, *size);
  }
}

bool Releaser::runUntil(const Enough& enough) {
  for (const Fate fate : {Fate::Undo, Fate::Release, Fate::Empty}) {
    for (std::size_t left = state_.lock()->pending.ready(fate).size(); left > 0; left--) {
      if (enough(*state_.lock())) return true;
      if (!runOne(fate)) break;
    }
  }
  const std::uint64_t started = state_.lock()->pending.startedSoFar();
  bool reached = false;
  state_.waitUntil([&](const PoolState& state) {
    reached = enough(state);
    return reached || !state.pending.anyInProgress(started);
  });
  return reached;
}

// In these two, the second round is for what the first set off: a trim, a range left empty, or a call that was refused.
void Releaser::runAll() {
  for (int round = 0; round < 2; round++) {
    pollAll();
    runUntil([](const PoolState& state) { return state.pending.empty(); });
  }
}

void Releaser::runReady() {
  for (int round = 0; round < 2; round++) {
    pollAll();
    for (const Fate fate : {Fate::Undo, Fate::Release, Fate::Empty}) run(fate);
  }
}

void Releaser::evictUntilReleased(Bytes target) {
  const auto toEvict = [&](const PoolState& state) {
    return minusOrZero(target, state.accounts.releasedBytes() + state.accounts.leavingBytes());
  };
  pollAll();
  const Bytes toCome = minusOrZero(target, state_.lock()->accounts.releasedBytes());
  run(Fate::Release, toCome);  // which shows what is only blocked
  for (const bool joinLanes : {true, false}) {
    if (!joinLanes) pollAll();
    const auto state = state_.lock();
    evictFromAnyLane(*state, toEvict(*state));
    if (toEvict(*state) == 0 || state->releasable() == state->accounts.leavingBytes()) break;
    // The idle backings that are left lie across the blocks of several lanes.
    while (Lane* lane = joinLanes ? state->layout.lanes.nextWithCache(std::nullopt) : nullptr) offerAll(*state, *lane);
  }
  pollAll();
}

bool Releaser::waitForPending(bool withReuse) {
  const std::vector<Fence> fences = state_.lock()->pending.latest(withReuse);
  waitFor(fences);
  if (!fences.empty()) pollAll();
  return !fences.empty();
}

// Nothing announces that another process has let go, so this polls.
bool Releaser::waitForOpeners() {
  for (bool waited = false;; waited = true) {
    std::vector<std::shared_ptr<CustomSegment>> blocked;
    if (const auto state = state_.lock(); state->accounts.blockedBytes() > 0) {
      state->pending.forEach([&](const Pending& entry) {
        if (entry.blocked) blocked.push_back(entry.custom);
      });
    }
    if (std::ranges::none_of(blocked, &CustomSegment::closingSoon)) return waited;
    std::this_thread::sleep_for(std::chrono::microseconds(500));
    run(Fate::Release);
  }
}

std::exception_ptr Releaser::lastRefusal() {
  const auto state = state_.lock();
  return lastRefusal_;
}

}  // namespace cuda_allocator
