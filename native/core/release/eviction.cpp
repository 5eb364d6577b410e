#include "core/release/eviction.h"

#include "core/policy/release_order.h"
#include "core/release/alias_release.h"

namespace cuda_allocator {
namespace {

Bytes evictFromBlock(PoolState& state, Block* block, Bytes wanted, Fate fate) {
  if (state.retaining) return 0;
  const Lane& lane = state.layout.lanes[block->lane];
  const Address start = block->address;
  Bytes evicted = 0;
  while (block && evicted < wanted) {
    const Backing* backing = policy::backingToRelease(state.backings, *block);
    if (!backing || (backing->handle && backing->handle.get() == state.handleInUse)) break;
    const Displacement* displaced = backing->handle ? backing->handle->displaced.get() : nullptr;
    std::vector<Fence> fences = fencesOf(lane);
    if (displaced && displaced->copyingOn) fences.push_back({displaced->copyingOn, displaced->copyEnds});
    if (backing->handle) unmapFromAliases(state, backing->handle, fences, fate);
    PendingList::Prepared entry(fences);
    entry->handle = backing->handle;
    if (displaced) {
      entry->mapped = displaced->mapped;
      entry->granted = displaced->granted;
    }
    state.layout.nodes.ensure(2);
    Block* idle = state.layout.claim(block, backing->address, backing->end());
    block = idle->address == start ? nullptr : idle->before;
    state.backings.remove(idle->address);
    state.accounts.leaving(idle->size);
    evicted += idle->size;
    idle->nextFree = nullptr;
    makePending(state, entry, fate, idle);
  }
  return evicted;
}

void evictRange(PoolState& state, Block* hole) {
  PendingList::Prepared entry;
  entry->isRange = true;
  state.layout.lanes[kHoleLane].index(hole->sizeClass).remove(hole);
  state.ranges.remove(hole->address);
  hole->nextFree = nullptr;
  makePending(state, entry, Fate::Empty, hole);
}

template <class Evict>
void unlessHostMemoryIsShort(Evict evict) noexcept {
  try {
    evict();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the memory stays cached
  }
}

}  // namespace

std::vector<Fence> fencesOf(const Lane& lane) {
  if (!lane.stream) return {};
  return {{lane.stream, lane.stream->foreign() ? lane.lastFree : lane.stream->ticket()}};
}

void makePending(PoolState& state, PendingList::Prepared& entry, Fate fate, Block* blocks) noexcept {
  for (Block* block = blocks; block; block = block->nextFree) {
    block->state = BlockState::Pending;
    if (fate == Fate::Reuse) {
      state.accounts.awaitingReuse(block->size);
    } else {
      block->lane = kHoleLane;  // nothing will be behind it
    }
  }
  state.pending.add(entry, fate, blocks);
}

void reuseIn(PoolState& state, Lane& lane, Pending& entry, PendingList::Entries& finished) noexcept {
  const bool release = entry.releaseAfterReuse && lane.id == kCleanLane;
  state.pending.end(entry, finished);
  while (Block* block = entry.blocks) {
    entry.blocks = block->nextFree;
    const Bytes size = block->size;
    state.accounts.reusable(size);
    Block* merged = state.layout.makeFree(entry.graphLane && state.retaining ? *entry.graphLane : lane, block);
    if (release) {
      unlessHostMemoryIsShort([&] { evictFromBlock(state, merged, kUnlimited, Fate::Empty); });
    } else if (lane.id == kCleanLane) {
      trimAfter(state, merged, size);
    }
  }
}

void offer(PoolState& state, Lane& lane, Block* block, Bytes size) {
  PendingList::Prepared entry(fencesOf(lane));
  state.layout.nodes.ensure(1);
  Block* piece = state.layout.cutFront(lane, block, size);
  piece->nextFree = nullptr;
  makePending(state, entry, Fate::Reuse, piece);
}

void offerAll(PoolState& state, Lane& lane, std::optional<SizeClass> only) {
  if (only ? lane.index(*only).empty() : !lane.hasFree()) return;
  PendingList::Prepared entry(fencesOf(lane));
  Block* chain = nullptr;
  for (FreeIndex& index : lane.free) {
    if (only && &index != &lane.index(*only)) continue;
    while (Block* block = index.largest()) {
      index.remove(block);
      block->nextFree = chain;
      chain = block;
    }
  }
  makePending(state, entry, Fate::Reuse, chain);
}

void offerCacheOf(Guarded<PoolState>& guarded, const Stream& stream) {
  const auto state = guarded.lock();
  if (Lane* lane = state->layout.lanes.find(stream.isDefault() ? nullptr : &stream)) offerAll(*state, *lane);
}

Bytes evictFromLane(PoolState& state, Lane& lane, Bytes wanted, Fate fate, SizeClasses spared) {
  // Only a voluntary release spares a class, and it is not worth a walk over every block that covers no backing.
  std::size_t fruitlessLeft = spared.empty() ? ~std::size_t{0} : policy::kMostFruitlessBlocks;
  Bytes evicted = 0;
  policy::forEachBlockToRelease(lane, spared, [&](Block* block) {
    const Bytes more = evictFromBlock(state, block, wanted - evicted, fate);
    evicted += more;
    return evicted < wanted && (more > 0 || --fruitlessLeft > 0);
  });
  return evicted;
}

Bytes evictFromAnyLane(PoolState& state, Bytes wanted) {
  const Accounts& accounts = state.accounts;
  const auto moreToDo = [&](Bytes evicted) { return evicted < wanted && state.releasable() > accounts.leavingBytes(); };
  if (!moreToDo(0)) return 0;
  Lanes& lanes = state.layout.lanes;
  state.layout.joinCleanToNeighbours();  // a backing goes back only once one block covers it
  Bytes evicted = evictFromLane(state, lanes[kCleanLane], wanted);
  const Lane* firstKept = nullptr;  // meeting it again means that every lane has been tried
  while (moreToDo(evicted)) {
    Lane* lane = lanes.nextWithCache(std::nullopt);
    if (!lane || lane == firstKept) break;
    evicted += evictFromLane(state, *lane, wanted - evicted);
    if (!firstKept && lane->hasFree()) firstKept = lane;
  }
  return evicted;
}

void trim(PoolState& state) noexcept {
  unlessHostMemoryIsShort([&] { evictFromAnyLane(state, state.accounts.excess()); });
}

void trimAfter(PoolState& state, Block* merged, Bytes added) noexcept {
  const Bytes excess = state.accounts.excess();
  if (excess == 0) return;
  const auto couldJoin = [&](const Block* other) {
    return other && other->state == BlockState::Free && other->lane != kHoleLane &&
           (other->lane == kCleanLane || merged->lane == kCleanLane);
  };
  if (excess <= added || couldJoin(merged->before) || couldJoin(merged->after)) return trim(state);
  // The pool was over before, so whatever could go elsewhere has gone.
  unlessHostMemoryIsShort([&] { evictFromBlock(state, merged, excess, Fate::Release); });
}

void startEmptying(PoolState& state) {
  if (state.retaining) return;
  state.history = {.demand = state.accounts.count().allocatedBytes};
  while (Lane* lane = state.layout.lanes.nextWithCache(std::nullopt)) offerAll(state, *lane);
  for (Pending& entry : state.pending.waitingForReuse()) entry.releaseAfterReuse = true;
  for (Pending& entry : state.pending.ready(Fate::Reuse)) entry.releaseAfterReuse = true;
  evictFromLane(state, state.layout.lanes[kCleanLane], kUnlimited, Fate::Empty);
  dropUnusedAliases(state, Fate::Empty);
  evictEmptyRanges(state);
}

void endRetentionBehind(PoolState& state, std::vector<Fence>& fences) {
  state.layout.lanes.forEach([&](const Lane& lane) {
    if (lane.stream) keepLatest(fences, {lane.stream, lane.stream->ticket()});
  });
  PendingList::Prepared entry(fences);
  for (const Fence& fence : fences) fence.stream->noteUnmarked(fence.ticket);
  entry->endsRetention = true;
  makePending(state, entry, Fate::Empty, nullptr);
}

void evictEmptyRanges(PoolState& state) {
  for (FreeIndex& holes : state.layout.lanes[kHoleLane].free) {
    for (Block *hole = holes.largest(), *next = nullptr; hole; hole = next) {
      next = holes.nextSmaller(hole);
      if (!hole->before && !hole->after) evictRange(state, hole);
    }
  }
}

void makeHole(PoolState& state, Block* block, bool anyRange) noexcept {
  Block* hole = state.layout.makeFree(state.layout.lanes[kHoleLane], block);
  const bool ownRange = hole->sizeClass == SizeClass::Resizable || hole->sizeClass == SizeClass::Alias;
  if (!hole->before && !hole->after && (ownRange || anyRange))
    unlessHostMemoryIsShort([&] { evictRange(state, hole); });
}

void removeUnusedLanes(Guarded<PoolState>& guarded, std::size_t count, bool evenIfOpen) {
  count = std::min(count, guarded.lock()->layout.lanes.namedCount());
  for (; count > 0; count--) {
    std::unique_ptr<Lane> removed;  // dies after the lock is released
    const auto state = guarded.lock();
    if (state->layout.lanes.namedCount() == 0) return;
    Lane& lane = state->layout.lanes.nextNamed();
    const bool abandoned = lane.stream->closed() || lane.stream.use_count() == 1;
    if (lane.forGraphs || lane.liveBlocks > 0 || lane.misses > 0 || !(abandoned || (evenIfOpen && !lane.hasFree())))
      continue;
    offerAll(*state, lane);
    removed = state->layout.lanes.remove(lane.id);
  }
}

}  // namespace cuda_allocator
