#include "runtime/allocation_queue.h"

#include <list>
#include <map>

#include "runtime/queue_tries.h"

namespace cuda_allocator {

using Status = QueuePlace::Status;

// Guarded by the queues' mutex. While `inUse`, the queue's task reads `wanted` and uses `tries` without it.
struct QueuedRequest {
  QueuePlace::Wanted wanted;
  std::optional<std::list<std::shared_ptr<QueuedRequest>>::iterator> position;
  std::optional<QueueTries> tries;  // once it is first
  Status status = Status::Waiting;
  Block* block = nullptr;
  std::exception_ptr failure;
  std::function<void()> listener;
  bool hasUpdate = false;
  bool inUse = false;
  bool left = false;
};

namespace {

using Lock = std::unique_lock<std::mutex>;

struct Queues {
  std::mutex mutex;
  std::condition_variable changed;
  // A pool is here for as long as its queue's task runs.
  std::map<const ManagedPool*, std::list<std::shared_ptr<QueuedRequest>>> byPool;
};

Queues& queues() {
  static Queues& all = *new Queues();  // never destroyed: background threads outlive main
  return all;
}

void tell(QueuedRequest& request) {
  request.hasUpdate = !request.listener;
  if (request.listener) std::exchange(request.listener, nullptr)();
}

void dequeue(QueuedRequest& request) {
  if (request.position) queues().byPool[request.wanted.pool.get()].erase(*request.position);
  request.position.reset();
}

// Lets go of all that a request holds, once it has left. The driver is called without the lock.
void release(QueuedRequest& request, Lock& lock) {
  {
    const QueuePlace::Wanted wanted = std::exchange(request.wanted, {});
    Block* block = std::exchange(request.block, nullptr);
    lock.unlock();
    if (block) wanted.pool->freeWithoutThrowing(block);
  }
  lock.lock();
  tell(request);
}

void tryOnce(QueuedRequest& request, Lock& lock) {
  if (!request.tries) request.tries.emplace();
  request.inUse = true;
  lock.unlock();
  const QueueTries::Outcome outcome = request.tries->next(request.wanted);
  lock.lock();
  request.status = outcome.status;
  request.block = outcome.block;
  request.failure = outcome.failure;
  if (outcome.status != Status::Waiting) dequeue(request);
  if (request.left) {
    release(request, lock);
  } else if (outcome.status != Status::Waiting || outcome.remind) {
    tell(request);
  }
  request.inUse = false;
  if (request.left) queues().changed.notify_all();
}

std::optional<Poller::Delay> serveQueue(const ManagedPool& pool) {
  Lock lock(queues().mutex);
  const auto queue = queues().byPool.find(&pool);
  while (!queue->second.empty()) {
    const std::shared_ptr<QueuedRequest> first = queue->second.front();
    tryOnce(*first, lock);
    if (first->position) return first->tries->pause();
  }
  queues().byPool.erase(queue);
  return std::nullopt;
}

}  // namespace

bool QueuePlace::anyWaitingFor(const ManagedPool& pool) {
  const Lock lock(queues().mutex);
  const auto queue = queues().byPool.find(&pool);
  return queue != queues().byPool.end() && !queue->second.empty();
}

QueuePlace::QueuePlace(Wanted wanted) : request_(std::make_shared<QueuedRequest>()) {
  request_->wanted = std::move(wanted);
  const PoolPtr& pool = request_->wanted.pool;
  if (QueueTries::neverFits(request_->wanted)) {
    if (!pool->sleepsByItself())
      pool->relocator().ensureAwake();  // a sleeping pool says so first, as it does to any allocation
    request_->status = Status::NeverFits;
    return;
  }
  const Lock lock(queues().mutex);
  const auto [queue, isNew] = queues().byPool.try_emplace(pool.get());
  try {
    request_->position = queue->second.insert(queue->second.end(), request_);
    if (isNew) Poller::background().add([pool] { return serveQueue(*pool); });
  } catch (const std::exception&) {
    if (isNew) queues().byPool.erase(queue);
    throw;
  }
}

void QueuePlace::onUpdate(std::function<void()> listener) {
  const Lock lock(queues().mutex);
  request_->listener = std::move(listener);
  if (request_->hasUpdate || request_->status != Status::Waiting || request_->left) tell(*request_);
}

Status QueuePlace::take(const ManagedPool& expected, Block*& block) {
  const Lock lock(queues().mutex);
  if (request_->left || request_->wanted.pool.get() != &expected) return Status::Closed;
  if (request_->failure) std::rethrow_exception(request_->failure);
  block = std::exchange(request_->block, nullptr);
  return block ? std::exchange(request_->status, Status::Closed) : request_->status;
}

bool QueuePlace::leave(bool wait) noexcept {
  QueuedRequest& request = *request_;
  Lock lock(queues().mutex);
  if (!std::exchange(request.left, true)) {
    dequeue(request);
    // Another library may destroy its stream as soon as the request has ended, so the owner hears only after the try.
    if (!request.inUse) {
      release(request, lock);
    } else if (!request.wanted.stream || !request.wanted.stream->foreign()) {
      tell(request);
    }
  }
  if (wait) queues().changed.wait(lock, [&] { return !request.inUse; });
  return request.inUse;
}

}  // namespace cuda_allocator
