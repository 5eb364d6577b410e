#include "core/releaser.h"

#include <thread>

#include "core/eviction.h"
#include "core/memory/retired_ranges.h"
#include "core/memory/sources.h"

namespace cuda_allocator {
namespace {

using Fate = Pending::Fate;

// Another process may hold a segment for hours, so nobody must count on its going.
void setBlocked(Accounts& accounts, Pending& entry, bool blocked) {
  if (std::exchange(entry.blocked, blocked) == blocked) return;
  (blocked ? accounts.leavingBytes : accounts.blockedBytes) -= entry.blocks->size;
  (blocked ? accounts.blockedBytes : accounts.leavingBytes) += entry.blocks->size;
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

void Releaser::poll(const Stream* first, std::size_t others) {
  std::vector<Fence> fences;
  PendingList::Entries finished;
  {
    const auto state = state_.lock();
    if (state->pending.empty()) return;
    fences = state->pending.nextEarliest(others);
    if (const std::optional<Fence> fence = state->pending.earliestOn(first)) keepLatest(fences, *fence);
  }
  for (const Fence& fence : fences) pollStream(fence);
  const auto state = state_.lock();
  for (PendingList::Entries& ready = state->pending.ready(Fate::Reuse); !ready.empty();)
    reuseIn(*state, state->layout.lanes[kCleanLane], ready.front(), finished);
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
    SegmentSource(memory, entry.custom.get()).free(block.address, block.size);
    return true;
  }
  if (entry.mapped) VirtualSource(memory).unmap(block.address, block.size);
  {
    const auto state = state_.lock();
    state->accounts.count.driverFrees += std::exchange(entry.mapped, false) ? 1 : 0;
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
  const bool leavesHole = entry->handle && block->sizeClass != SizeClass::Empty;
  bool released = false;
  try {
    released = callDriver(*entry, *memory);
  } catch (const std::exception&) {
    const auto state = state_.lock();
    if (entry->custom) setBlocked(state->accounts, *entry, true);
    state->pending.requeue(*entry);
    return size;
  }
  if (released) owner_.released(size);

  const auto state = state_.lock();
  setBlocked(state->accounts, *entry, false);
  if (released) state->accounts.released(size);
  if (!entry->granted) state->accounts.dropAbsent(size);
  state->pending.end(*entry, finished);
  if (!leavesHole) {
    state->layout.nodes.push(block);
    return size;
  }
  const Block* hole = state->layout.makeFree(state->layout.lanes[kHoleLane], block);
  if (fate == Fate::Empty && !hole->before && !hole->after) evictEmptyRanges(*state);
  return size;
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
  for (;; std::this_thread::sleep_for(std::chrono::microseconds(20))) {
    const auto state = state_.lock();
    if (enough(*state)) return true;
    if (!state->pending.anyInProgress(started)) return false;
  }
}

void Releaser::runAll() {
  // The second round is for what the first set off: a trim, a range left empty, or a call that the driver refused.
  for (int round = 0; round < 2; round++) {
    poll(nullptr, kEveryStream);
    runUntil([](const PoolState& state) { return state.pending.empty(); });
  }
}

}  // namespace cuda_allocator
