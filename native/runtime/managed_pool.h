// A pool, with what the process knows about it: its device, the recorder, and the other pools that it competes with.
#pragma once

#include "core/pool.h"
#include "runtime/devices.h"
#include "runtime/recorder.h"

namespace cuda_allocator {

class ManagedPool;
using PoolPtr = std::shared_ptr<ManagedPool>;

class ManagedPool final : private PoolOwner {
 public:
  enum class Role : std::uint8_t {
    Default,
    Private,
    Pinned,
    Imported,  // holds one buffer whose memory is another pool's, usually in another process
  };

  static PoolPtr create(Role role, const ChosenBackend& backend, const std::shared_ptr<Device>& device,
                        const Options& options);
  // Every pool that exists.
  static std::vector<PoolPtr> all();

  // While a recording runs every request goes to allocate(), which knows its label.
  CUDA_ALLOCATOR_INLINE Block* tryAllocate(Bytes bytes, Stream* stream) {
    return Recorder::active() ? nullptr : pool_.tryAllocate(bytes, stream);
  }
  Block* allocate(Bytes bytes, const std::shared_ptr<Stream>& stream = nullptr, std::string_view label = {}) {
    Block* block = pool_.allocate(bytes, stream);
    if (recorded()) [[unlikely]]
      Recorder::instance().allocated(block->address, {bytes, ordinal, stream.get(), label});
    return block;
  }
  Block* allocateResizable(Bytes bytes, Bytes maxBytes, const std::shared_ptr<Stream>& stream,
                           std::string_view label = {});
  Block* allocateCustom(Bytes bytes, const std::shared_ptr<Stream>& stream,
                        const std::shared_ptr<CustomSegment>& segment, std::string_view label = {});
  void resize(Block* block, Bytes length);
  // For the caller that has run out of remedies.
  void reportFailure(Bytes bytes, const Stream* stream, std::string_view label);
  CUDA_ALLOCATOR_INLINE void free(Block* block, FreeCause cause = FreeCause::Explicit) {
    if (recorded()) [[unlikely]]
      Recorder::instance().freed(block->address, ordinal);
    pool_.free(block, cause);
  }
  // For callers that cannot report a failure. If host memory stays short the block is lost, which is safe.
  void freeWithoutThrowing(Block* block, FreeCause cause = FreeCause::Swept) noexcept;
  // Adds the buffers that are live now to a recording that has just begun.
  void recordLiveBuffers();

  void configure(const Options& options) { pool_.configure(settingsFor(role, options)); }
  std::vector<PoolPtr> othersOnDevice() const;
  bool sharesMemoryWith(const ManagedPool& other) const {
    return takesDeviceMemory() && other.takesDeviceMemory() && backend.kind == other.backend.kind &&
           ordinal == other.ordinal;
  }

  // As on Pool.
  void addUse(Block* block, const std::shared_ptr<Stream>& stream, Ticket ticket = 0) {
    pool_.addUse(block, stream, ticket);
  }
  std::shared_ptr<Stream> streamOf(Block* block) { return pool_.streamOf(block); }
  void handOver(Block* block, const std::shared_ptr<Stream>& stream) { pool_.handOver(block, stream); }
  void configure(const Settings& settings) { pool_.configure(settings); }
  Settings settings() { return pool_.settings(); }
  Stats stats() { return pool_.stats(); }
  Counters counters() { return pool_.counters(); }
  void resetPeaks() { pool_.resetPeaks(); }
  void countForcedCollection() { pool_.countForcedCollection(); }
  std::optional<Bytes> deviceFreeBytes() { return pool_.deviceFreeBytes(); }
  Bytes emptyCache(Pool::Waiting waiting = Pool::Waiting::Device) { return pool_.emptyCache(waiting); }
  void emptyCacheLater() { pool_.emptyCacheLater(); }
  Bytes compact(const Owns& owns) { return pool_.compact(owns); }
  Bytes compactableBytes(const Owns& owns) { return pool_.compactableBytes(owns); }
  void setDeferred(const Block& block, bool deferred) { pool_.setDeferred(block, deferred); }
  void shorten(Block* block, Bytes length) { pool_.shorten(block, length); }
  bool retireAddressOf(const Block& block) { return pool_.retireAddressOf(block); }
  bool hasLiveBlocksOn(const Stream& stream) { return pool_.hasLiveBlocksOn(stream); }
  void ensureAwake() { pool_.ensureAwake(); }
  Pool::Use use() { return Pool::Use(pool_); }
  void countUnwatched(int change) noexcept { pool_.countUnwatched(change); }
  bool refuseUses() { return pool_.refuseUses(); }
  void waitForUses() { pool_.waitForUses(); }
  bool beginSleep() { return pool_.beginSleep(); }
  void finishSleep() { pool_.finishSleep(); }
  void cancelSleep() noexcept { pool_.cancelSleep(); }
  void wake() { pool_.wake(); }
  Bytes absentBytes() { return pool_.absentBytes(); }
  Pool::Access access() { return Pool::Access(pool_); }
  void close() { pool_.close(); }
  Devices users() { return pool_.users(); }
  void waitForReplays() { pool_.waitForReplays(); }
  bool closeIfUnused() { return pool_.closeIfUnused(); }
  bool closed() { return pool_.closed(); }
  void validate() { pool_.validate(); }
  std::vector<BlockView> blocks() { return pool_.blocks(); }

  const Role role;
  const ChosenBackend backend;
  const int ordinal;
  // Of a private pool, which only its own thread configures. For a shared one, those that it was made with.
  Options options;

 private:
  ManagedPool(Role role, const ChosenBackend& backend, const std::shared_ptr<Device>& device, const Options& options);
  static Settings settingsFor(Role role, const Options& options) {
    return role == Role::Pinned ? options.forPinned() : options.forDevice();
  }
  bool takesDeviceMemory() const { return role == Role::Default || role == Role::Private; }
  bool recorded() const { return Recorder::active() && takesDeviceMemory(); }

  std::weak_ptr<void> lifetime() override { return self_; }
  void released(Bytes size) noexcept override;
  Reclaimed reclaimFromOtherPools(Bytes wanted) override;
  Bytes releasableInOtherPools() override;

  std::weak_ptr<ManagedPool> self_;
  Pool pool_;
};

// A live block and the pool that it came from.
struct Buffer {
  PoolPtr pool;
  Block* block = nullptr;
};

}  // namespace cuda_allocator
