// A thread-safe caching pool over one source of memory.
// Its one lock guards the bookkeeping and is never held across a driver call, so no thread waits behind another's.
#pragma once

#include "core/compaction.h"
#include "core/growth.h"
#include "core/inspect.h"
#include "core/maintenance.h"
#include "core/other_streams.h"
#include "core/releaser.h"
#include "core/support/errors.h"

namespace cuda_allocator {

class Pool final : private Maintenance::Chores {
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
        if (!state->hasTooMuchCached()) [[likely]]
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
  // Declares work on another stream that touches a live block.
  void addUse(Block* block, const std::shared_ptr<Stream>& stream, Ticket ticket = 0);
  std::shared_ptr<Stream> streamOf(Block* block) { return currentStreamOf(state_, *block); }
  // Moves a live block's later operations to a stream that the caller has ordered behind the earlier ones.
  void handOver(Block* block, const std::shared_ptr<Stream>& stream);

  void configure(const Settings& settings);
  Settings settings() override { return state_.lock()->settings; }
  Stats stats();
  Counters counters() override { return state_.lock()->counters(); }
  void resetPeaks() { state_.lock()->accounts.resetPeaks(); }
  void countOutOfMemory() { state_.lock()->accounts.count.ooms++; }
  void countForcedCollection() { state_.lock()->accounts.count.forcedCollections++; }
  std::optional<Bytes> deviceFreeBytes();

  enum class Waiting : std::uint8_t {
    Device,        // for the whole device, if memory was dropped on a foreign stream and no capture is known to run
    DeviceAlways,  // even if a foreign stream was capturing when last seen
  };
  // Gives back all idle memory, waiting for the work that still uses it. Returns the bytes given back.
  Bytes emptyCache(Waiting waiting = Waiting::Device);
  // The same in the background.
  void emptyCacheLater() override;
  // Gives back at least `wanted` bytes, if that many are idle, for another pool that is short.
  Reclaimed reclaim(Bytes wanted);

  // Empties the cache, and then gives back the idle pages of the handles that only the caller's blocks touch.
  // It does nothing while a graph capture is known to run. Returns the bytes given back.
  Bytes compact(const Owns& owns);
  // What compact() would give back beyond the cache.
  Bytes compactableBytes(const Owns& owns);

  // Counts a block that may be in use at any time, with no Use to say so. There is no sleep while there are any.
  void countUnwatched(int change) noexcept { state_.lock()->unwatched += change; }
  // Refuses new Uses until beginSleep(). Returns whether there are any to wait for.
  bool refuseUses();
  void waitForUses();
  // The owner makes these calls one at a time. beginSleep() is quick, and returns false if the pool is asleep already.
  // Otherwise finishSleep() follows, which waits and copies, or else cancelSleep(). A sleep that throws has not
  // happened.
  bool beginSleep();
  void finishSleep();
  void cancelSleep() noexcept;
  // If it throws, the pool is asleep and whole.
  void wake();
  // The device memory that wake() needs.
  Bytes absentBytes() { return state_.lock()->accounts.absentBytes; }

  // Held while work on a live block is queued, so that sleep() comes wholly before or after. Throws WrongState.
  class Access {
   public:
    explicit Access(Pool& pool);
    ~Access() { pool_.state_.lock()->accesses--; }
    Access(const Access&) = delete;
    Access& operator=(const Access&) = delete;

   private:
    Pool& pool_;
  };

  // Held throughout work that allocates as it goes, so that a sleep can let it finish. Throws WrongState.
  class Use {
   public:
    explicit Use(Pool& pool);
    ~Use();
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;

   private:
    Pool& pool_;
  };

  // Puts back what a failed compact() left on the host. Throws WrongState if it cannot, or if the pool is asleep.
  void ensureAwake();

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
    const auto state = state_.lock();
    Lane* lane = state->layout.lanes.find(stream);
    if (!lane) return nullptr;
    return state->takeCached(*lane, policy::classify(bytes, state->thresholds), bytes, FreeIndex::kQuickProbes);
  }
  // Whether the stream is capturing. Throws if it is, and the pool does not retain.
  bool isForGraph(const std::shared_ptr<Stream>& stream);
  Block* serveMiss(Bytes bytes, const std::shared_ptr<Stream>& named, const Extras& extras = {});
  void applySettings(const Settings& settings);
  // Returns whether there is now work for the background.
  static bool trimAfterFree(PoolState& state, Block* merged, Bytes freed) noexcept;
  void startRelease(const Stream* evictedOn) noexcept;
  void freeSlowly(Block* block, FreeCause cause);
  void wakeIfNeeded() noexcept;
  bool workOnce() override;
  void settleDormantStreams();
  void releaseWhatIsReady();
  Bytes releaseIdle(Waiting waiting);
  void keepHeadroom() override;
  template <class Work>
  void relocate(Work work);
  template <class Work>
  void relocate(const std::unique_lock<std::mutex>& relocating, Work work);
  bool mayCompact();

  Guarded<PoolState> state_;
  PoolOwner& owner_;
  const bool synchronous_;
  Releaser releaser_;
  Maintenance maintenance_;
  // Held by the background and by emptyCache(), never by an allocation or a free. The only wait under it is for a
  // dormant stream, which emptyCache() would wait for too.
  // Once emptyCache() has had it, the background holds no stream that would keep a closed pool's context.
  std::mutex releasing_;
  // Makes configure() and the background take turns. Bytes that one has freed but not yet counted would look to the
  // other both free and ours. Taken before releasing_.
  std::mutex keepingHeadroom_;
  // Makes compact(), sleep() and wake() take turns. A hit, a free and an ordinary miss never take it.
  std::mutex relocating_;
};

}  // namespace cuda_allocator
