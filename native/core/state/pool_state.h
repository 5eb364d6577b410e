// Everything that a pool's lock guards, and the two changes that make up a hit and a free.
// A function that takes a PoolState runs under that lock: it must not call the driver, nor drop a stream's last
// reference, which does.
#pragma once

#include "core/aliases/alias.h"
#include "core/blocks/layout.h"
#include "core/memory/ranges.h"
#include "core/policy/fit.h"
#include "core/policy/streams.h"
#include "core/state/accounts.h"
#include "core/streams/pending_list.h"
#include "core/support/guarded.h"

namespace cuda_allocator {

enum class Presence : std::uint8_t {
  Awake,
  Asleep,       // from the call of sleep() to the end of wake()
  Interrupted,  // a failure has left handles displaced; the next call that needs them tries to restore them
};

struct PoolState {
  PoolState(std::shared_ptr<Memory> source, std::shared_ptr<Stream> defaultStream)
      : layout(std::move(defaultStream)), traits(source->traits()), memory(std::move(source)) {}

  CUDA_ALLOCATOR_INLINE Block* takeCached(Lane& lane, SizeClass sizeClass, Bytes bytes, unsigned probes) {
    const Bytes size = roundUp(bytes, kAlignment);
    Block* fit = policy::findFit(lane, sizeClass, size, probes);
    if (!fit || refusing) return nullptr;
    layout.nodes.ensure(1);
    return makeLive(lane, layout.cutFront(lane, fit, size), bytes);
  }
  bool takesAllClean(const Lane& lane) const { return policy::takesAllClean(layout.lanes, lane, history); }
  // Null for a stream whose miss would first take all the clean memory, or give up its own.
  Block* takeCleanOnHit(Lane& lane, SizeClass sizeClass, Bytes bytes);
  Block* takeClean(Lane& lane, SizeClass sizeClass, Bytes bytes, unsigned probes);
  Block* takeGapInWeights(Lane& lane, SizeClass sizeClass, Bytes bytes);

  CUDA_ALLOCATOR_INLINE Block* makeLive(Lane& lane, Block* block, Bytes bytes) noexcept {
    return countLive(lane, block, bytes, bytes == 0 ? 0 : backings.hold(*block));
  }
  CUDA_ALLOCATOR_INLINE Block* countLive(Lane& lane, Block* block, Bytes bytes, unsigned uncountedAt) noexcept {
    block->state = BlockState::Live;
    block->lane = lane.id;
    block->live = {static_cast<std::uint32_t>(bytes), static_cast<std::uint16_t>(bytes >> 32),
                   static_cast<std::uint16_t>(uncountedAt)};
    block->uses = nullptr;
    lane.liveBlocks++;
    if (lane.id != kDefaultLane && lane.stream->foreign()) lane.stream->addUser();
    accounts.allocated(*block);
    noteWork();
    return block;
  }
  void noteWork() noexcept {
    if (settings.sleepAfter) [[unlikely]]
      lastWork = std::chrono::steady_clock::now();
  }

  // The caller then makes the block free or pending.
  CUDA_ALLOCATOR_INLINE void endLife(Lane& lane, const Block& block, FreeCause cause) noexcept {
    lane.liveBlocks--;
    accounts.freed(block, cause);
    if (block.sizeClass < SizeClass::Stitched) backings.letGo(block);
  }

  // What emptyCache() would give back.
  Bytes releasable() noexcept {
    return retaining ? accounts.leavingBytes()
                     : accounts.count().reservedBytes - accounts.blockedBytes() - backings.heldBytes();
  }
  Counters counters() noexcept { return accounts.report(releasable()); }

  // Call after any change to `settings`, `virtualMemory`, `closed`, `retaining` or `presence`.
  void applySettings() noexcept {
    refusing = closed || presence != Presence::Awake;
    accounts.setLimits(settings.limit, retaining ? kUnlimited : (refusing ? 0 : settings.maxCached), traits);
    thresholds = policy::thresholdsFor(settings, virtualMemory);
    if (retaining) thresholds.recycle = kUnlimited;
  }

  void endRetention() noexcept {
    retaining = false;
    layout.lanes.endGraphLanes();
    applySettings();
  }

  void setPresence(Presence next) noexcept {
    presence = next;
    applySettings();
  }

  bool refusing = false;  // closed or not awake, so that a hit checks one flag
  bool closed = false;
  // Graphs have this pool's addresses, so no backing or alias leaves. It ends after close(), behind their replays.
  bool retaining = false;
  bool retiresRanges = false;  // a pointer into one may still be in use
  bool relocating = false;     // compact(), sleep() or wake() is running
  Presence presence = Presence::Awake;
  policy::Thresholds thresholds;
  Accounts accounts;
  Layout layout;
  Backings backings;
  Ranges ranges;
  Aliases aliases;
  PendingList pending;
  policy::History history;
  unsigned misses = 0;                  // in progress
  unsigned accesses = 0;                // copies and fills that are being queued or waited for
  std::int64_t unwatched = 0;           // blocks of sessions whose loads and runs nobody sees
  Bytes demandBeforeSleep = 0;          // which the pool is likely to have again
  const Handle* handleInUse = nullptr;  // by a relocation, so not to be evicted

  std::chrono::steady_clock::time_point lastWork;  // an allocation or a copy, while the pool has `sleepAfter`

  Settings settings{.virtualMemory = VirtualMemory::Off};
  bool virtualMemory = false;
  bool virtualMemoryProven = false;  // a handle has been mapped
  Bytes page = 0;                    // learned at the first use of virtual memory
  std::string fallbackReason;

  const MemoryTraits traits;
  // A closed pool lets go of it once there is no block and no miss, so either of those keeps a plain pointer valid.
  std::shared_ptr<Memory> memory;
};

// The devices whose work may touch the pool's memory: its own and its peers. None once it has let go of them.
Devices usersOf(Guarded<PoolState>& guarded);

}  // namespace cuda_allocator
