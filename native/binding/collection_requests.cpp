// Only a buffer's own thread can find that it was dropped, so a thread that is short asks the others to collect.
#include <set>

#include "binding/glue.h"
#include "binding/notifier.h"

namespace cuda_allocator::binding {

// A thread that can be asked. All but the notifier is guarded by the mutex of `listeners()`.
struct CollectionListener {
  std::shared_ptr<Notifier> notifier;
  bool asked = false;   // and has not yet begun
  bool urgent = false;  // an allocation is about to fail
  bool collecting = false;
  bool asking = false;  // so it has just collected, and cannot answer
};

namespace {

using Lock = std::unique_lock<std::mutex>;

// A thread answers from its event loop, which may be busy, or be waiting for the one that asks.
constexpr std::chrono::milliseconds kTimeToBegin(500);
constexpr std::chrono::seconds kTimeToFinish(10);

struct Listeners {
  std::mutex mutex;
  std::condition_variable changed;
  std::set<std::shared_ptr<CollectionListener>> all;
};

Listeners& listeners() {
  static Listeners& all = *new Listeners();  // never destroyed: workers may outlive main
  return all;
}

void onCollectionRequest(ThreadState& state, const Info& info) {
  auto listener = std::make_shared<CollectionListener>();
  listener->notifier = Notifier::create(info[0].As<Napi::Function>());
  info.Env().AddCleanupHook([listener] {
    const Lock lock(listeners().mutex);
    listeners().all.erase(listener);
    listener->asked = listener->collecting = false;
    listeners().changed.notify_all();
  });
  const Lock lock(listeners().mutex);
  listeners().all.insert(listener);
  state.collectionListener = std::move(listener);
}

// Whether buffers that compete for this pool's memory are held outside this thread.
bool othersHoldBuffers(ThreadState& state, const PoolPtr& pool) {
  std::uint64_t all = pool->counters().liveBuffers;
  for (const PoolPtr& other : pool->othersOnDevice()) all += other->counters().liveBuffers;
  std::uint64_t own = 0;
  for (std::uint32_t id = 0; id < state.pools.limit(); id++) {
    const PoolEntry* entry = state.pools.find(id);
    if (entry && (entry->pool == pool || entry->pool->sharesMemoryWith(*pool))) own += entry->liveBuffers;
  }
  // A pinned pool's freed buffers wait for the collection of their views, in whichever thread.
  return all > own || (pool->role == ManagedPool::Role::Pinned && pool->counters().pendingBytes > 0);
}

// (pool, urgent). If urgent, it waits for the answers. Returns whether there was anybody to ask.
Napi::Value askOthersToCollect(ThreadState& state, const Info& info) {
  const bool urgent = flagAt(info, 1);
  if (const Lock lock(listeners().mutex); listeners().all.size() <= (state.collectionListener ? 1U : 0U))
    return Napi::Boolean::New(info.Env(), false);
  if (!othersHoldBuffers(state, poolAt(state, info))) return Napi::Boolean::New(info.Env(), false);

  Lock lock(listeners().mutex);
  std::vector<std::shared_ptr<CollectionListener>> awaited;
  for (const auto& listener : listeners().all) {
    if (listener == state.collectionListener) continue;
    // One that has left an urgent request unanswered is not waited for again.
    if (!listener->asked || !listener->urgent) awaited.push_back(listener);
    listener->urgent = urgent || (listener->asked && listener->urgent);
    if (!std::exchange(listener->asked, true)) listener->notifier->notify(0);
  }
  if (!urgent) return Napi::Boolean::New(info.Env(), true);

  CollectionListener unlisted;
  CollectionListener& self = state.collectionListener ? *state.collectionListener : unlisted;
  self.asking = true;
  listeners().changed.notify_all();
  const auto waitWhileAny = [&](auto timeout, auto pending) {
    listeners().changed.wait_for(lock, timeout, [&] { return std::ranges::none_of(awaited, pending); });
  };
  waitWhileAny(kTimeToBegin, [](const auto& listener) { return listener->asked && !listener->asking; });
  waitWhileAny(kTimeToFinish, [](const auto& listener) { return listener->collecting; });
  self.asking = false;
  return Napi::Boolean::New(info.Env(), true);
}

bool holdsCollectable(ThreadState& state) {
  for (std::uint32_t id = 0; id < state.pools.limit(); id++) {
    const PoolEntry* entry = state.pools.find(id);
    if (entry && entry->liveBuffers > 0 && entry->collect != Collect::None) return true;
  }
  return *state.freedViewBytes > 0;
}

// Calls the function with whether the request is urgent, unless this thread has nothing that could be collected.
void answerCollectionRequest(ThreadState& state, const Info& info) {
  CollectionListener& self = *state.collectionListener;
  Lock lock(listeners().mutex);
  self.asked = false;
  self.collecting = true;
  napi_value urgent = Napi::Boolean::New(info.Env(), self.urgent);
  lock.unlock();
  // What the function throws stays pending.
  if (holdsCollectable(state)) napi_call_function(info.Env(), info.This(), info[0], 1, &urgent, nullptr);
  lock.lock();
  self.collecting = false;
  listeners().changed.notify_all();
}

}  // namespace

void exportCollectionRequests(Exports& exports) {
  exports.add<onCollectionRequest>("onCollectionRequest");
  exports.add<askOthersToCollect>("askOthersToCollect");
  exports.add<answerCollectionRequest>("answerCollectionRequest");
}

}  // namespace cuda_allocator::binding
