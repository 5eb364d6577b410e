// A thread-safe caching pool over one source of memory.
// Its one lock guards the bookkeeping and is never held across a driver call, so no thread waits behind another's.
#pragma once

#include "core/grow/request.h"
#include "core/inspect.h"
#include "core/policy/stitching.h"
#include "core/release/other_streams.h"
#include "core/relocate/relocator.h"
#include "core/support/errors.h"

namespace cuda_allocator {

class Pool {
 public:
  // `defaultStream` is null for memory on which no work is ordered by default, such as pinned memory.
  Pool(PoolOwner& owner, std::shared_ptr<Memory> memory, std::shared_ptr<Stream> defaultStream,
       const Settings& settings);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  // A hit, or null. A null stream is the default stream. Its one driver call is to ask whether a stream that other
  // code can reach is capturing.
  CUDA_ALLOCATOR_INLINE Block* tryAllocate(Bytes bytes, Stream* stream) {
    return stream && stream->capturing() ? nullptr : takeCached(bytes, stream);
  }
  // Throws OutOfMemory, PoolClosed, WrongState or BackendError, and then has lost nothing but cache.
  Block* allocate(Bytes bytes, const std::shared_ptr<Stream>& stream);

  // For a block that is about to be written all over. Where an alias has pages of its own, those would be faulted in
  // each time, so it is stitched only if memory is short.
  Block* allocateScratch(Bytes bytes, const std::shared_ptr<Stream>& stream);
  // For a block that is known to live long.
  Block* allocateLasting(Bytes bytes, const std::shared_ptr<Stream>& stream);
  // A block that resize() can grow to `maxBytes` at the same address. Without virtual memory it takes them all at once.
  Block* allocateResizable(Bytes bytes, Bytes maxBytes, const std::shared_ptr<Stream>& stream);
  // Throws as allocate() does, or std::out_of_range, and then the block is as it was. Shrinking waits for no stream.
  void resize(Block* block, Bytes length);

  // A block that is alone in `segment`, and is never cached.
  Block* allocateCustom(Bytes bytes, const std::shared_ptr<Stream>& stream,
                        const std::shared_ptr<CustomSegment>& segment);

  // Never waits for the GPU. Throws only std::bad_alloc, and then leaves the block live.
  CUDA_ALLOCATOR_INLINE void free(Block* block, FreeCause cause) {
    bool freed = false;
    Stream* evictedOn = nullptr;
    {
      const auto state = state_.lock();
      Lane& lane = state->layout.lanes[block->lane];
      if (reusableAtOnce(*block, lane) && !state->retaining) [[likely]] {
        const Bytes size = block->size;
        state->endLife(lane, *block, cause);
        Block* merged = state->layout.makeFree(lane, block);
        if (state->accounts.excess() == 0) [[likely]]
          return;
        if (!trimAfterFree(*state, merged, size)) return;
        freed = true;
        evictedOn = lane.stream.get();
      }
    }
    freed ? startRelease(evictedOn) : freeSlowly(block, cause);
  }

  // Reports a live block as freed and pending, while something else still has its memory. Undo it before free().
  void setDeferred(const Block& block, bool deferred) { state_.lock()->accounts.setDeferred(block, deferred); }
  // Lowers what a live block is said to hold.
  void shorten(Block* block, Bytes length);
  // Whether a block may be freed although its address may still be in use: the pool is closed, and from now on keeps
  // its ranges reserved, so that the address never comes to mean other data.
  bool retireAddressOf(const Block& block);

  bool hasLiveBlocksOn(const Stream& stream);
  // Lets every stream have what this one has cached, once its work is done.
  void shareCacheOf(const Stream& stream);
  // Declares work on another stream that touches a live block.
  void addUse(Block* block, const std::shared_ptr<Stream>& stream, Ticket ticket = 0);
  std::shared_ptr<Stream> streamOf(Block* block) { return currentStreamOf(state_, *block); }
  // Moves a live block's later operations to a stream that the caller has ordered behind the earlier ones.
  void handOver(Block* block, const std::shared_ptr<Stream>& stream);

  void configure(const Settings& settings);
  // Sets the part of the limit that other pools are using.
  void setLent(Bytes bytes);
  Bytes lentBytes() { return state_.lock()->accounts.lentBytes(); }
  // What lending and live blocks leave of the limit.
  Bytes unusedLimit();
  Settings settings() { return state_.lock()->settings; }
  Stats stats();
  Counters counters() { return state_.lock()->counters(); }
  void resetPeaks() { state_.lock()->accounts.resetPeaks(); }
  void countOutOfMemory() { state_.lock()->accounts.countOutOfMemory(); }
  void countForcedCollection() { state_.lock()->accounts.countForcedCollection(); }
  std::optional<Bytes> deviceFreeBytes();
  // The device memory that waking needs.
  Bytes absentBytes() { return state_.lock()->accounts.absentBytes(); }
  bool asleep() { return state_.lock()->presence == Presence::Asleep; }
  bool sleepsByItself() const { return sleepsByItself_.load(std::memory_order_relaxed); }
  // What decides when a pool with `sleepAfter` sleeps, and what it needs to wake.
  struct SwapFigures {
    Bytes scratch;  // what its work has needed lately, beyond what is live now
    std::chrono::steady_clock::time_point lastWork;
    std::chrono::nanoseconds cost;  // of a sleep and a wake
  };
  SwapFigures swapFigures();
  // See grow/obtainable.h.
  Bytes mostObtainable(Bytes bytes, bool toItself, Bytes deviceRoom);

  // Gives back all idle memory, waiting for the work that still uses it. Returns the bytes given back.
  Bytes emptyCache(Waiting waiting = Waiting::Device);
  // Gives back at least `wanted` bytes, if that many are idle, for another pool that is short.
  Reclaimed reclaim(Bytes wanted);
  Maintenance& maintenance() { return maintenance_; }
  Relocator& relocator() { return relocator_; }

  // A closed pool allocates nothing and caches nothing. When its last block is gone it lets go of its device.
  void close();
  // The devices whose work may touch the pool's memory: its own and its peers. None once it has let go of them.
  Devices users() { return usersOf(state_); }
  // A retaining pool's graphs may be replaying on streams that close() cannot know of. This waits for the device and
  // its peers, unless a capture is certain to be running.
  void waitForReplays();
  bool closeIfUnused();
  bool closed() { return state_.lock()->closed; }

  void validate() { cuda_allocator::validate(*state_.lock()); }
  std::vector<BlockView> blocks() { return listBlocks(state_); }

 private:
  CUDA_ALLOCATOR_INLINE Block* takeCached(Bytes bytes, const Stream* stream) {
    {
      const auto state = state_.lock();
      Lane* lane = state->layout.lanes.find(stream);
      if (!lane) return nullptr;
      const SizeClass sizeClass = policy::classify(bytes, state->thresholds);
      if (Block* block = state->takeCached(*lane, sizeClass, bytes, FreeIndex::kQuickProbes)) [[likely]]
        return block;
      if (Block* block = state->takeCleanOnHit(*lane, sizeClass, bytes)) return block;
      if (!policy::isStitched(sizeClass)) return state->takeGapInWeights(*lane, sizeClass, bytes);
      if (state->aliases.mappings == 0) return nullptr;
    }
    return takeFromAlias(bytes, stream);
  }
  Block* takeFromAlias(Bytes bytes, const Stream* stream);
  // Where each address of a handle has pages of its own, a stitched block keeps only those that it uses.
  Block* discardAtHome(Block* block) noexcept;
  // Whether the stream is capturing. Throws if it is, and the pool does not retain.
  bool isForGraph(const std::shared_ptr<Stream>& stream);
  Block* serveMiss(Bytes bytes, const std::shared_ptr<Stream>& named, const Extras& extras = {});
  void applySettings(const Settings& settings);
  // Returns whether there is now work for the background.
  static bool trimAfterFree(PoolState& state, Block* merged, Bytes freed) noexcept;
  void startRelease(const Stream* evictedOn) noexcept;
  void freeSlowly(Block* block, FreeCause cause);

  Guarded<PoolState> state_;
  PoolOwner& owner_;
  const bool handlesKeepBytes_ = state_.lock()->traits.handlesKeepBytes;
  std::atomic<bool> sleepsByItself_ = false;
  Releaser releaser_{state_, owner_};
  Maintenance maintenance_{state_, releaser_, owner_};
  Timers timers_{state_, maintenance_, owner_};
  Relocator relocator_{state_, releaser_, maintenance_, timers_, owner_};
};

}  // namespace cuda_allocator
