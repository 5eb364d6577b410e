#include "runtime/graph_pools.h"

#include <algorithm>

#include "runtime/pool_registry.h"

namespace cuda_allocator {

GraphPools::Id GraphPools::create(ManagedPool& defaultPool) {
  const Settings settings = defaultPool.settings();
  Options options;
  options.headroom = settings.headroom;
  options.virtualMemory = settings.virtualMemory;
  options.peers = defaultPool.options.peers;
  options.retain = true;
  const PoolPtr pool = createPrivatePool(options, defaultPool.ordinal);
  const std::lock_guard lock(mutex_);
  entries_[++lastId_].pool = pool;
  return lastId_;
}

GraphPools::Entry& GraphPools::unreleased(Id id) {
  const auto found = entries_.find(id);
  if (found == entries_.end() || found->second.released)
    throw std::out_of_range("Expected a graph pool that has not been released, received " + std::to_string(id));
  return found->second;
}

PoolPtr GraphPools::find(Id id) {
  const std::lock_guard lock(mutex_);
  return unreleased(id).pool;
}

void GraphPools::release(Id id) {
  const std::lock_guard lock(mutex_);
  Entry& entry = unreleased(id);
  entry.released = entry.toGiveBack = true;
}

// Call under the mutex.
void GraphPools::updateLent(ManagedPool& lender) {
  Bytes reserved = 0;
  for (const auto& [id, entry] : entries_) {
    if (entry.pool->sharesMemoryWith(lender)) reserved += entry.pool->counters().reservedBytes;
  }
  lender.setLent(reserved);
}

Block* GraphPools::allocate(ManagedPool& pool, ManagedPool& defaultPool, Bytes bytes,
                            const std::shared_ptr<Stream>& stream) {
  if (Block* hit = pool.tryAllocate(bytes, stream.get())) return hit;
  Settings settings = pool.settings();
  settings.limit = {.bytes = pool.counters().reservedBytes + defaultPool.unusedLimit()};
  pool.configure(settings);
  const auto update = [&](ManagedPool* lender) {
    const std::lock_guard lock(mutex_);
    updateLent(*lender);
  };
  const std::unique_ptr<ManagedPool, decltype(update)> howeverItEnds(&defaultPool, update);
  return pool.allocate(bytes, stream);
}

// A closed pool would unmap the block behind the capturing stream alone, but a graph's results are read on others.
void GraphPools::free(const Buffer& buffer, FreeCause cause) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(entries_, buffer.pool, [](const auto& each) { return each.second.pool; });
  if (found == entries_.end() || !found->second.released) return buffer.pool->freeWithoutThrowing(buffer.block, cause);
  found->second.freed.push_back(buffer.block);
  buffer.pool->setDeferred(*buffer.block, true);
  found->second.toGiveBack = true;
}

bool GraphPools::anyToGiveBack() {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(entries_, [](const auto& each) { return each.second.toGiveBack; });
}

Bytes GraphPools::giveBack() {
  Bytes total = 0;
  std::unique_lock lock(mutex_);
  for (auto next = entries_.begin(); next != entries_.end();) {
    Entry& entry = next->second;
    if (entry.toGiveBack) {
      const std::size_t freed = entry.freed.size();
      lock.unlock();
      total += giveBack(entry, freed);
      lock.lock();
      updateLent(*PoolRegistry::instance().defaultPool(entry.pool->ordinal));
    }
    const bool gone = entry.released && !entry.toGiveBack && entry.pool->counters().liveBuffers == 0;
    next = gone ? entries_.erase(next) : std::next(next);
  }
  return total;
}

// Only the first `freed` blocks were freed before the wait.
Bytes GraphPools::giveBack(Entry& entry, std::size_t freed) {
  ManagedPool& pool = *entry.pool;
  const Bytes before = pool.counters().reservedBytes;
  bool idle = true;
  if (before > 0) ignoringFatal([&] { idle = waitForDevices(pool.users()); });
  if (!idle) return 0;
  std::unique_lock lock(mutex_);
  // As Swept, since their streams may have been destroyed by now.
  for (std::size_t i = 0; i < freed; i++) {
    pool.setDeferred(*entry.freed[i], false);
    pool.freeWithoutThrowing(entry.freed[i], FreeCause::Swept);
  }
  entry.freed.erase(entry.freed.begin(), entry.freed.begin() + static_cast<std::ptrdiff_t>(freed));
  lock.unlock();
  pool.close();
  pool.emptyCache(Waiting::DeviceAlways);
  lock.lock();
  entry.toGiveBack = !entry.freed.empty();
  return minusOrZero(before, pool.counters().reservedBytes);
}

void GraphPools::addCounters(int device, Counters& total) {
  const std::lock_guard lock(mutex_);
  for (const auto& [id, entry] : entries_) {
    if (entry.pool->ordinal != device) continue;
    Counters part = entry.pool->counters();
    part.limitBytes = part.releasableBytes = 0;
#define CUDA_ALLOCATOR_ADD(name) total.name += part.name;
    CUDA_ALLOCATOR_COUNTERS(CUDA_ALLOCATOR_ADD)
#undef CUDA_ALLOCATOR_ADD
  }
}

void GraphPools::resetPeaks(int device) {
  const std::lock_guard lock(mutex_);
  for (const auto& [id, entry] : entries_) {
    if (entry.pool->ordinal == device) entry.pool->resetPeaks();
  }
}

}  // namespace cuda_allocator
