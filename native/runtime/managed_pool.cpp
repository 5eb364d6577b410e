#include "runtime/managed_pool.h"

#include <thread>

#include "backend/peer_memory.h"
#include "core/support/weak_list.h"
#include "runtime/feed.h"
#include "runtime/pool_registry.h"
#include "runtime/swapper.h"

namespace cuda_allocator {
namespace {

WeakList<ManagedPool>& knownPools() {
  static auto& known = *new WeakList<ManagedPool>();  // never destroyed: background threads outlive main
  return known;
}

std::atomic<std::uint32_t> lastPrivatePool = 0;

// Goes back to the driver as soon as it is freed.
class UncachedSegment final : public CustomSegment {
  std::string_view id() const override { return {}; }
  Address allocate(Memory& memory, Bytes size) override { return memory.allocateSegment(size); }
  void free(Memory& memory, Address address, Bytes size) override { memory.freeSegment(address, size); }
};

}  // namespace

ManagedPool::ManagedPool(Role role, const ChosenBackend& backend, const std::shared_ptr<Device>& device,
                         const Options& options)
    : Pool(*this,
           role == Role::Pinned ? device->pinnedMemory()
                                : memoryWithPeers(device, openPeers(backend, device->ordinal(), options)),
           role == Role::Pinned ? nullptr : Stream::defaultOf(device), settingsFor(role, options)),
      role(role),
      backend(backend),
      ordinal(device->ordinal()),
      id(role == Role::Private ? ++lastPrivatePool : 0),
      options(options) {}

PoolPtr ManagedPool::create(Role role, const ChosenBackend& backend, const std::shared_ptr<Device>& device,
                            const Options& options) {
  PoolPtr pool(new ManagedPool(role, backend, device, options));
  pool->self_ = pool;
  knownPools().add(pool);
  if (pool->sleepsByItself()) pool->watchForSleep();
  return pool;
}

std::vector<PoolPtr> ManagedPool::all() { return knownPools().all(); }

std::vector<PoolPtr> ManagedPool::othersOnDevice() const {
  std::vector<PoolPtr> pools = all();
  std::erase_if(pools, [&](const PoolPtr& other) { return other.get() == this || !sharesMemoryWith(*other); });
  return pools;
}

void ManagedPool::record(const Block& block, const Recorder::Request& request) noexcept {
  holdingChanged();
  Recorder::instance().allocated(block.address, request);
}

void ManagedPool::holdingChanged() noexcept {
  if (!recorded()) return;
  Recorder::instance().held(ordinal, id, [this] {
    const Counters count = counters();
    return Recorder::Holding{count.reservedBytes, count.sleeps > count.wakes};
  });
}

Block* ManagedPool::allocateScratch(Bytes bytes, const std::shared_ptr<Stream>& stream, std::string_view label) {
  Block* block = Pool::allocateScratch(bytes, stream);
  if (recorded()) record(*block, {bytes, ordinal, id, stream.get(), label});
  return block;
}

Block* ManagedPool::allocateLasting(Bytes bytes, const std::shared_ptr<Stream>& stream, std::string_view label) {
  Block* block = Pool::allocateLasting(bytes, stream);
  if (recorded()) record(*block, {bytes, ordinal, id, stream.get(), label});
  return block;
}

Block* ManagedPool::allocateResizable(Bytes bytes, Bytes maxBytes, const std::shared_ptr<Stream>& stream,
                                      std::string_view label) {
  Block* block = Pool::allocateResizable(bytes, maxBytes, stream);
  if (recorded()) record(*block, {bytes, ordinal, id, stream.get(), label, maxBytes});
  return block;
}

Block* ManagedPool::allocateCustom(Bytes bytes, const std::shared_ptr<Stream>& stream,
                                   const std::shared_ptr<CustomSegment>& segment, std::string_view label) {
  Block* block = Pool::allocateCustom(bytes, stream, segment);
  if (recorded()) record(*block, {bytes, ordinal, id, stream.get(), label});
  return block;
}

void ManagedPool::resize(Block* block, Bytes length) {
  Pool::resize(block, length);
  holdingChanged();
  if (recorded()) Recorder::instance().resized(block->address, length, ordinal);
}

void ManagedPool::reportFailure(Bytes bytes, const Stream* stream, std::string_view label) {
  countOutOfMemory();
  if (recorded()) Recorder::instance().failed({bytes, ordinal, id, stream, label});
}

void ManagedPool::freeWithoutThrowing(Block* block, FreeCause cause) noexcept {
  for (int attempt = 0; attempt < 3; attempt++) {
    try {
      return free(block, cause);
    } catch (const std::bad_alloc&) {
      std::this_thread::yield();
    }
  }
}

void ManagedPool::recordLiveBuffers() {
  if (!recorded()) return;
  holdingChanged();
  std::map<Address, std::pair<Bytes, Bytes>> lengths;  // now, and at most
  for (const BlockView& block : blocks()) {
    if (block.state != BlockState::Live) continue;
    auto& [length, most] = lengths[block.stitchedAt != 0 ? block.stitchedAt : block.address];
    length += block.requested;
    most = block.maxBytes;
  }
  for (const auto& [address, each] : lengths)
    Recorder::instance().allocated(address, {each.first, ordinal, id, nullptr, "", each.second});
}

void ManagedPool::released(Bytes size) noexcept {
  if (role != Role::Imported) Feed::publishRelease({backend.kind, ordinal, role == Role::Pinned}, size);
}

// The pool with the most idle memory gives first, as it is the least likely to miss it.
Reclaimed ManagedPool::reclaimFromOtherPools(Bytes wanted) {
  std::multimap<Bytes, PoolPtr, std::greater<>> byIdleBytes;
  for (const PoolPtr& other : othersOnDevice()) {
    if (const Bytes idle = other->counters().releasableBytes; idle > 0) byIdleBytes.emplace(idle, other);
  }
  Reclaimed total;
  for (auto next = byIdleBytes.begin(); next != byIdleBytes.end() && total.bytes < wanted; ++next) {
    const Reclaimed part = next->second->reclaim(wanted - total.bytes);
    total.bytes += part.bytes;
    for (const Fence& fence : part.fences) keepLatest(total.fences, fence);
  }
  if (total.bytes < wanted && total.fences.empty()) total.bytes += Swapper::makeRoomFor(*this, wanted - total.bytes);
  return total;
}

Bytes ManagedPool::releasableInOtherPools() {
  Bytes idle = 0;
  for (const PoolPtr& other : othersOnDevice()) idle += other->counters().releasableBytes;
  return idle + Swapper::sleepableBeside(*this);
}

// A pool that sleeps by itself will want the same again, and pinning is slow, so its copy stays in the pinned cache.
HostCopy ManagedPool::pinnedCopy(Bytes size) {
  try {
    const PoolPtr pinned = PoolRegistry::instance().pinnedPool(backend);
    Block* block = sleepsByItself() ? pinned->allocate(size)
                                    : pinned->allocateCustom(size, nullptr, std::make_shared<UncachedSegment>());
    if (sleepsByItself()) inPinnedCache_ = std::max(inPinnedCache_.load(), counters().reservedBytes);
    const auto free = [pinned, block](std::uint8_t* /*bytes*/) { pinned->freeWithoutThrowing(block); };
    return {{static_cast<std::uint8_t*>(toPointer(block->address)), free}, true};
  } catch (const std::runtime_error&) {
    return {};
  }
}

void ManagedPool::close() {
  constexpr std::chrono::milliseconds kTimeToLeave(250);
  if (!closed() && counters().reservedBytes + absentBytes() > 0) {
    const UseQueue::Lock lock(UseQueue::instance().mutex);
    usage.leavesUntil = UseQueue::Clock::now() + kTimeToLeave;
  }
  Pool::close();
  if (inPinnedCache_ == 0 && !sleepsByItself()) return;
  Poller::background().runOnce([self = self_.lock()] {
    try {
      self->emptyCache();  // which waits for a sleep that is under way, and frees its copy
      const Bytes cached = self->inPinnedCache_.exchange(0);
      for (const PoolPtr& pool : PoolRegistry::instance().sharedPools()) {
        if (pool->role == Role::Pinned && pool->backend.kind == self->backend.kind) pool->reclaim(cached);
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it stays cached
    }
  });
}

void ManagedPool::watchForSleep() noexcept {
  const PoolPtr self = self_.lock();
  const UseQueue::Lock lock(UseQueue::instance().mutex);
  if (!self) return;
  usage.lastUse = UseQueue::Clock::now();
  Swapper::startTimer(self);
}

}  // namespace cuda_allocator
