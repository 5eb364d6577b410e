// A pool, with what the process knows about it: its device, the recorder, and the other pools that it competes with.
#pragma once

#include "core/pool.h"
#include "runtime/devices.h"
#include "runtime/pool_usage.h"
#include "runtime/recorder.h"

namespace cuda_allocator {

class ManagedPool;
using PoolPtr = std::shared_ptr<ManagedPool>;

// The calls that change a live block hide Pool's, and add the recording.
class ManagedPool final : private PoolOwner, public Pool {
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
    return Recorder::active() ? nullptr : Pool::tryAllocate(bytes, stream);
  }
  Block* allocate(Bytes bytes, const std::shared_ptr<Stream>& stream = nullptr, std::string_view label = {}) {
    Block* block = Pool::allocate(bytes, stream);
    if (recorded()) [[unlikely]]
      record(*block, {bytes, ordinal, id, stream.get(), label});
    return block;
  }
  Block* allocateScratch(Bytes bytes, const std::shared_ptr<Stream>& stream, std::string_view label);
  Block* allocateLasting(Bytes bytes, const std::shared_ptr<Stream>& stream, std::string_view label);
  Block* allocateResizable(Bytes bytes, Bytes maxBytes, const std::shared_ptr<Stream>& stream,
                           std::string_view label = {});
  Block* allocateCustom(Bytes bytes, const std::shared_ptr<Stream>& stream,
                        const std::shared_ptr<CustomSegment>& segment, std::string_view label = {});
  void resize(Block* block, Bytes length);
  // For a buffer that has changed hands.
  void relabel(Address address, std::string_view label) const {
    if (recorded()) Recorder::instance().relabelled(address, ordinal, label);
  }
  // For the caller that has run out of remedies.
  void reportFailure(Bytes bytes, const Stream* stream, std::string_view label);
  CUDA_ALLOCATOR_INLINE void free(Block* block, FreeCause cause = FreeCause::Explicit) {
    if (recorded()) [[unlikely]]
      Recorder::instance().freed(block->address, ordinal);
    Pool::free(block, cause);
  }
  // For callers that cannot report a failure. If host memory stays short the block is lost, which is safe.
  void freeWithoutThrowing(Block* block, FreeCause cause = FreeCause::Swept) noexcept;
  // Adds the buffers that are live now to a recording that has just begun.
  void recordLiveBuffers();

  void close();
  void applyOptions(const Options& options) { configure(settingsFor(role, options)); }
  std::vector<PoolPtr> othersOnDevice() const;
  bool sharesMemoryWith(const ManagedPool& other) const {
    return takesDeviceMemory() && other.takesDeviceMemory() && backend.kind == other.backend.kind &&
           ordinal == other.ordinal;
  }

  const Role role;
  const ChosenBackend backend;
  const int ordinal;
  const std::uint32_t id;  // in the process; 0 for any but a private pool
  PoolUsage usage;
  // Of a private pool, which only its own thread configures. For a shared one, those that it was made with.
  Options options;

 private:
  ManagedPool(Role role, const ChosenBackend& backend, const std::shared_ptr<Device>& device, const Options& options);
  static Settings settingsFor(Role role, const Options& options) {
    return role == Role::Pinned ? options.forPinned() : options.forDevice();
  }
  bool takesDeviceMemory() const { return role == Role::Default || role == Role::Private; }
  bool recorded() const { return Recorder::active() && takesDeviceMemory(); }
  void record(const Block& block, const Recorder::Request& request) noexcept;

  std::weak_ptr<void> lifetime() override { return self_; }
  void released(Bytes size) noexcept override;
  void holdingChanged() noexcept override;
  Reclaimed reclaimFromOtherPools(Bytes wanted) override;
  Bytes releasableInOtherPools() override;
  HostCopy pinnedCopy(Bytes size) override;
  void watchForSleep() noexcept override;

  std::weak_ptr<ManagedPool> self_;
  std::atomic<Bytes> inPinnedCache_ = 0;  // at most, for its next sleep
};

// A live block and the pool that it came from.
struct Buffer {
  PoolPtr pool;
  Block* block = nullptr;
};

}  // namespace cuda_allocator
