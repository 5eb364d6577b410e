#include "runtime/pool_registry.h"

#include "backend/peer_memory.h"
#include "core/memory/retired_ranges.h"
#include "runtime/configuration.h"
#include "runtime/errors.h"

namespace cuda_allocator {
namespace {

using Role = ManagedPool::Role;

Configuration& configuration() { return Configuration::instance(); }

Options configuredFor(const ManagedPool& pool) {
  return configuration().optionsFor(pool.role == Role::Default ? std::optional(pool.ordinal) : std::nullopt);
}

bool needsOtherBackend(const ManagedPool& pool, const Options& options) {
  return chooseBackend(options.backendChoice()).kind != pool.backend.kind;
}

// The name of an option whose change takes a new pool, or null.
const char* optionNeedingNewPool(const ManagedPool& pool, const Options& options) {
  if (needsOtherBackend(pool, options)) return "backend";
  if (pool.role == Role::Pinned) return nullptr;
  if (options.peers.value_or(Peers{}) != pool.options.peers.value_or(Peers{})) return "peers";
  return options.retain.value_or(false) != pool.options.retain.value_or(false) ? "retain" : nullptr;
}

void checkPeers(const Options& options, int device) {
  const ChosenBackend backend = chooseBackend(options.backendChoice());
  memoryWithPeers(openDevice(backend, device), openPeers(backend, device, options));
}

void checkChange(ManagedPool& pool, const Options& options) {
  const char* fixed = optionNeedingNewPool(pool, options);
  if (!fixed && pool.role != Role::Pinned && options.forDevice().virtualMemory != pool.settings().virtualMemory)
    fixed = "virtualMemory";
  const Counters count = pool.counters();
  if (!fixed || (count.reservedBytes == 0 && count.liveBuffers == 0)) return;
  const char* remedy =
      pool.options.retain.value_or(false) ? "Use a new Allocator." : "Free every buffer and call emptyCache() first.";
  throw InvalidState(std::string(fixed) + " cannot change while memory is reserved. " + remedy);
}

void checkSleepAfter(const Options& options) {
  const Settings settings = options.forDevice();
  if (settings.sleepAfter && (settings.retain || settings.virtualMemory == VirtualMemory::Off))
    throw std::out_of_range(
        "Expected no sleepAfter, as an allocator with retain or without virtualMemory cannot sleep");
}

PoolPtr createPinnedPool(const ChosenBackend& backend) {
  return ManagedPool::create(Role::Pinned, backend, openAnyDevice(backend), configuration().optionsFor({}));
}

void closeAndEmpty(ManagedPool& pool) {
  pool.close();
  pool.emptyCache();
}

}  // namespace

PoolRegistry& PoolRegistry::instance() {
  static PoolRegistry& registry = *new PoolRegistry();  // never destroyed: no driver call may follow the end of main
  return registry;
}

PoolPtr PoolRegistry::find(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto found = shared_.find(key);
  return found == shared_.end() ? nullptr : found->second;
}

void PoolRegistry::forget(const PoolPtr& pool) {
  const std::lock_guard lock(mutex_);
  std::erase_if(shared_, [&](const auto& entry) { return entry.second == pool; });
}

template <class Create>
PoolPtr PoolRegistry::findOrCreate(const Key& key, Create create) {
  for (;;) {
    if (PoolPtr pool = find(key)) {
      if (!pool->closed()) return pool;
      forget(pool);
    }
    const std::uint64_t version = configuration().version();
    const PoolPtr created = create();
    // It is dropped if another thread has added one, or has changed the options and so would not find this one.
    const std::lock_guard lock(mutex_);
    if (version == configuration().version()) shared_.emplace(key, created);
  }
}

PoolPtr PoolRegistry::defaultPool(int device) {
  return findOrCreate({Role::Default, device}, [&] {
    const Options options = configuration().optionsFor(device);
    const ChosenBackend chosen = chooseBackend(options.backendChoice());
    return ManagedPool::create(Role::Default, chosen, openDevice(chosen, device), options);
  });
}

PoolPtr PoolRegistry::pinnedPool(const ChosenBackend& backend) {
  return findOrCreate({Role::Pinned, static_cast<int>(backend.kind)}, [&] { return createPinnedPool(backend); });
}

PoolPtr PoolRegistry::peekPinnedPool() {
  const ChosenBackend backend = configuration().backend();
  const PoolPtr pool = find({Role::Pinned, static_cast<int>(backend.kind)});
  return pool ? pool : createPinnedPool(backend);
}

std::vector<PoolPtr> PoolRegistry::sharedPools() {
  std::vector<PoolPtr> pools;
  const std::lock_guard lock(mutex_);
  pools.reserve(shared_.size());
  for (const auto& [key, pool] : shared_) pools.push_back(pool);
  return pools;
}

void PoolRegistry::configure(const Options& changes, std::optional<int> device) {
  if (device || changes.backend || changes.peers) {
    const Options merged = changes.over(configuration().optionsFor(device));
    openPeers(chooseBackend(merged.backendChoice()), 0, changes);
    if (device) checkPeers(merged, *device);
  }
  const auto affects = [&](const ManagedPool& pool) {
    return pool.role == Role::Pinned || !device || *device == pool.ordinal;
  };
  for (const PoolPtr& pool : sharedPools()) {
    const Options now = configuredFor(*pool);
    // A pinned pool of the backend that is not in use serves private pools, and is left as it is.
    const bool checked =
        pool->role == Role::Pinned ? !device && changes.backend && !needsOtherBackend(*pool, now) : affects(*pool);
    if (checked) checkChange(*pool, changes.over(now));
    if (checked && changes.peers && pool->role == Role::Default) checkPeers(changes.over(now), pool->ordinal);
  }
  configuration().change(changes, device);
  for (const PoolPtr& pool : sharedPools()) {
    if (affects(*pool)) applyConfiguration(pool);
  }
}

// Two threads may configure at once. Each repeats until it has applied the latest options, so those win.
void PoolRegistry::applyConfiguration(const PoolPtr& pool) {
  for (std::uint64_t applied = 0; applied != configuration().version();) {
    applied = configuration().version();
    const Options options = configuredFor(*pool);
    if (pool->role == Role::Default && optionNeedingNewPool(*pool, options)) {
      forget(pool);
      return closeAndEmpty(*pool);
    }
    pool->applyOptions(options);
  }
}

Bytes PoolRegistry::emptyCache() {
  // Opened buffers that have been freed are closed first, as their memory may be one of these pools'.
  for (const PoolPtr& pool : ManagedPool::all()) {
    if (pool->role == Role::Imported && pool->counters().liveBuffers == 0) pool->emptyCache();
  }
  Bytes released = 0;
  for (const PoolPtr& pool : sharedPools()) released += pool->emptyCache();
  return released;
}

Bytes PoolRegistry::shutdown() {
  // A closed pool's sleep that is still under way may yet open the pinned pool.
  for (const PoolPtr& pool : ManagedPool::all()) {
    if (pool->closed()) pool->relocator().waitForTurn();
  }
  std::vector<PoolPtr> pools = ManagedPool::all();
  // Opened buffers first, as their memory may be another pool's. Then private pools, which may hold pinned memory.
  std::ranges::stable_sort(pools, {}, [](const PoolPtr& pool) {
    return std::pair(pool->role != Role::Imported, pool->role != Role::Private);
  });
  Bytes live = 0;
  std::exception_ptr failure;  // one device's error must not keep the others' memory
  for (const PoolPtr& pool : pools) {
    if ((pool->role == Role::Default || pool->role == Role::Pinned) && pool->closeIfUnused()) forget(pool);
    try {
      if (pool->role != Role::Private || pool->closed()) pool->emptyCache(Waiting::DeviceAlways);
    } catch (const BackendError&) {
      failure = std::current_exception();
    }
    live += pool->counters().requestedBytes;
  }
  releaseRetiredRanges();
  Captures::instance().devicesStillWatched();
  if (failure) std::rethrow_exception(failure);
  return live;
}

PoolPtr createPrivatePool(const Options& options, int device) {
  checkSleepAfter(options);
  const Options merged = options.over(configuration().inheritedByPrivatePool(device));
  const ChosenBackend chosen = chooseBackend(merged.backendChoice());
  return ManagedPool::create(Role::Private, chosen, openDevice(chosen, device), merged);
}

PoolPtr reconfigurePrivatePool(const PoolPtr& pool, const Options& changes) {
  const Options merged = changes.over(pool->options);
  checkSleepAfter(merged);
  checkChange(*pool, merged);
  if (optionNeedingNewPool(*pool, merged)) {
    PoolPtr replacement = createPrivatePool(merged, pool->ordinal);
    closeAndEmpty(*pool);
    return replacement;
  }
  pool->applyOptions(merged);
  pool->options = merged;
  return pool;
}

}  // namespace cuda_allocator
