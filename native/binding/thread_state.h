// What one JavaScript thread holds. All of it is given back when the thread ends.
#pragma once

#include <map>
#include <unordered_map>

#include "binding/id_table.h"
#include "binding/napi_weak.h"
#include "runtime/copies.h"
#include "runtime/environment.h"
#include "runtime/feed.h"
#include "runtime/pool_registry.h"
#include "runtime/use.h"

namespace cuda_allocator::binding {

// The native half of a tracker: a reusable token that the collector watches on behalf of one buffer after another.
// The block's tag holds the id of its pool and, above that, the epoch in which its address was last read.
// An epoch lasts until the event loop next turns.
struct Slot {
  static constexpr std::uint32_t kPools = 1U << 20;
  static constexpr std::uint32_t kLastEpoch = ~0U / kPools;  // epochs wrap, which at worst spares a buffer once more

  static constexpr Bytes kHandedOut = ~Bytes{0};

  napi_ref tracker = nullptr;  // weak
  Block* block = nullptr;
  // The bytes below this have been written or zeroed. Once others have the address, they may write anywhere.
  Bytes defined = 0;

  std::uint32_t pool() const { return block->tag % kPools; }
  bool handedOut() const { return defined == kHandedOut; }
  bool handedOutIn(std::uint32_t epoch) const { return block->tag / kPools == epoch; }
  void handOut(std::uint32_t epoch) {
    block->tag = pool() + (epoch * kPools);
    defined = kHandedOut;
  }
  explicit operator bool() const { return tracker != nullptr; }
};

struct PoolEntry {
  PoolPtr pool;
  std::size_t liveBuffers = 0;
  Collect collect = Collect::Safe;
  bool named = true;  // JavaScript still uses this id
  explicit operator bool() const { return pool != nullptr; }
};

// Frees a block whose buffer was freed while something else had the memory: a view, or a run of a model.
struct BlockGuard {
  BlockGuard() = default;
  BlockGuard(const BlockGuard&) = delete;
  BlockGuard& operator=(const BlockGuard&) = delete;
  ~BlockGuard() { freeOrphan(); }
  void freeOrphan() noexcept;

  Buffer orphan;
  FreeCause cause = FreeCause::Swept;
  std::shared_ptr<Bytes> countedIn;   // of a view whose block is deferred: its thread's total of those
  std::multimap<Bytes, Bytes> inUse;  // of runs: the start and end of each input
};

// The arguments of the hot calls, shared with JavaScript. `allocateCached` answers a miss with a slot of -1.
struct HotArguments {
  double bytes;
  double address;         // of the buffer in `shownSlot`
  std::uint64_t pointer;  // the same, to be read as a bigint
  std::int32_t slot;
  std::int32_t pool;    // `showAddress` puts a pool's process-wide id here, to be told that a use of it is open
  std::int32_t stream;  // -1 for the default stream
  // One buffer's address, usually the newest's, is on show, so that reading it takes no call.
  std::int32_t shownSlot;    // -1 if none is
  std::int32_t addressRead;  // set by JavaScript
};

struct CollectionListener;
struct Sessions;
struct Wait;
class Notifier;

class ThreadState {
 public:
  explicit ThreadState(napi_env env);
  ~ThreadState();
  ThreadState(const ThreadState&) = delete;
  ThreadState& operator=(const ThreadState&) = delete;

  static ThreadState& of(napi_env env) {
    if (env == firstEnv_.load(std::memory_order_relaxed)) [[likely]]
      return *firstState_;
    void* data = nullptr;
    napi_get_instance_data(env, &data);
    return *static_cast<ThreadState*>(data);
  }
  static ThreadState& of(const Napi::CallbackInfo& info) { return *static_cast<ThreadState*>(info.Data()); }

  std::uint32_t addPool(PoolPtr pool);
  void forgetPool(std::uint32_t id);
  Buffer buffer(std::uint32_t slot);

  // Call after `hideAddress`.
  void showAddress(std::int32_t slot, const Block& block) const noexcept {
    arguments->shownSlot = slot;
    arguments->pointer = block.address;
    arguments->address = static_cast<double>(static_cast<std::int64_t>(block.address));
  }
  // JavaScript reads the address on show without a call. Call this before looking at what a slot has handed out.
  void noteAddressRead() noexcept {
    if (arguments->addressRead == 0) return;
    Slot* shown = slots.find(arguments->shownSlot);
    if (shown && shown->block) shown->handOut(addressEpoch);
    arguments->addressRead = 0;
  }
  // Makes the next read of any address call the addon.
  void hideAddress() noexcept {
    noteAddressRead();
    arguments->shownSlot = -1;
  }
  // What the slot watches, or null if that has been collected.
  napi_value watchedBy(const Slot& slot) const {
    napi_value watched = nullptr;
    napi_get_reference_value(env, slot.tracker, &watched);
    return watched;
  }

  void attach(Slot& slot, std::uint32_t pool, PoolEntry& entry, Block* block) noexcept {
    hideAddress();
    slot.block = block;
    slot.defined = 0;
    block->tag = pool;
    entry.liveBuffers++;
  }
  // Empties a slot whose block has been freed or handed on.
  void vacate(Slot& slot, std::uint32_t pool, PoolEntry& entry) {
    slot.block = nullptr;
    if (--entry.liveBuffers == 0 && !entry.named) [[unlikely]]
      pools.remove(pool);
  }
  CUDA_ALLOCATOR_INLINE void free(Slot& slot, FreeCause cause) {
    const std::uint32_t pool = slot.pool();
    PoolEntry& entry = pools.at(pool);
    if (runInputs_.empty() || !leaveToRun(entry.pool, slot.block, cause)) [[likely]]
      entry.pool->free(slot.block, cause);
    vacate(slot, pool, entry);
  }
  // While the result is held, the block is neither reused, moved nor transferred, and that part of it is not written.
  // Let go of it on this thread.
  std::shared_ptr<void> holdAsInput(const Block* block, Extent part);
  bool isReadByRun(const Block* block) const { return runInputs_.contains(block); }
  bool isReadByRun(const Block* block, Extent part) const;
  // As `free`, but a pinned block that some ArrayBuffer may still have is left to its guard.
  void freeOnceUnviewed(std::uint32_t id, FreeCause cause);
  void removeSlot(std::uint32_t id);
  void forgetLastSweep() noexcept {
    if (sinceSweep) napi_delete_reference(env, std::exchange(sinceSweep, nullptr));
  }
  void end() noexcept;

  napi_env const env;  // NOLINT(misc-misplaced-const)
  HotArguments* arguments = nullptr;
  IdTable<Slot> slots;
  IdTable<PoolEntry> pools;
  IdTable<std::shared_ptr<Stream>> streams;
  std::unordered_map<std::uint32_t, std::weak_ptr<BlockGuard>> viewGuards;
  // Of pinned buffers that are freed, but still have a view. Finalizers may run after the thread's state has gone.
  const std::shared_ptr<Bytes> freedViewBytes = std::make_shared<Bytes>();
  IdTable<std::shared_ptr<Use>> uses;
  std::shared_ptr<CollectionListener> collectionListener;
  std::unordered_map<std::uint32_t, std::shared_ptr<Wait>> waits;
  std::shared_ptr<Notifier> notifier;
  std::shared_ptr<Sessions> sessions;
  std::unique_ptr<Feed> feed;
  // Watches a throwaway object of the last sweep's. While that lives no collection has run, so a sweep would find
  // nothing.
  napi_ref sinceSweep = nullptr;
  std::uint32_t lastWait = 0;
  std::uint32_t addressEpoch = 1;

 private:
  bool leaveToRun(const PoolPtr& pool, Block* block, FreeCause cause);

  std::unordered_map<const Block*, BlockGuard> runInputs_;
  // One thread, usually the only one, is found without a call into Node. Only that thread touches firstState_.
  static inline std::atomic<napi_env> firstEnv_ = nullptr;
  static inline ThreadState* firstState_ = nullptr;
};

}  // namespace cuda_allocator::binding
