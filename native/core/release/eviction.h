// How free memory leaves a lane: into the pending list, bound for other streams or for the driver.
#pragma once

#include "core/state/pool_state.h"

namespace cuda_allocator {

// The work that may still use a lane's free blocks.
std::vector<Fence> fencesOf(const Lane& lane);

// Puts a block, or a chain of them, in the pending list.
void makePending(PoolState& state, PendingList::Prepared& entry, Fate fate, Block* blocks) noexcept;
// Ends an entry whose blocks are safe to reuse in `lane`.
void reuseIn(PoolState& state, Lane& lane, Pending& entry, PendingList::Entries& finished) noexcept;

// These offer free memory to other streams.
void offer(PoolState& state, Lane& lane, Block* block, Bytes size);
void offerAll(PoolState& state, Lane& lane, std::optional<SizeClass> only = std::nullopt);
void offerCacheOf(Guarded<PoolState>& guarded, const Stream& stream);

// These send idle backings on their way to the driver until `wanted` bytes have gone, and return how many did.
Bytes evictFromLane(PoolState& state, Lane& lane, Bytes wanted, Fate fate = Fate::Release, SizeClasses spared = {});
Bytes evictFromAnyLane(PoolState& state, Bytes wanted);

// Evicts what is over the limit or over maxCached. If host memory is short, it stays cached.
void trim(PoolState& state) noexcept;
// The same, after `added` bytes have become part of the free block `merged`.
void trimAfter(PoolState& state, Block* merged, Bytes added) noexcept;

// Sends all that is idle now on its way to the driver. What is freed later is cached as usual.
void startEmptying(PoolState& state);
void evictEmptyRanges(PoolState& state);
// For addresses with nothing behind them. A range that was one buffer's or one alias's goes once it is all a hole, and
// `anyRange` says that of the others too.
void makeHole(PoolState& state, Block* block, bool anyRange = false) noexcept;
// Lets a retaining pool give memory back once these fences, and the work now on its own streams, are reached.
void endRetentionBehind(PoolState& state, std::vector<Fence>& fences);

inline constexpr std::size_t kEveryLane = ~std::size_t{0};
// Looks at up to `count` lanes, and removes those of streams that are closed or that only this pool remembers.
// `evenIfOpen` also removes every lane that has no block.
void removeUnusedLanes(Guarded<PoolState>& guarded, std::size_t count, bool evenIfOpen);

}  // namespace cuda_allocator
