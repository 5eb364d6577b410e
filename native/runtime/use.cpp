#include "runtime/use.h"

#include "runtime/swapper.h"
#include "runtime/use_queue.h"

namespace cuda_allocator {

Use::Use(PoolPtr target, Kind kind, std::vector<std::shared_ptr<Use>> within, const void* session)
    : pool(std::move(target)), kind(kind), within_(std::move(within)), session_(session) {
  UseQueue& queue = UseQueue::instance();
  const UseQueue::Lock lock(queue.mutex);
  const bool inOwnUse = isWithinUseOf(pool.get());
  if (kind == Kind::Sleep && inOwnUse)
    throw WrongState("sleep() was called inside use() of the same allocator, and would wait for that for ever");
  const bool waitsForWake = !pool->sleepsByItself() && (pool->asleep() || pool->usage.sleep);
  if ((kind == Kind::Hold || kind == Kind::Run) && waitsForWake && !inOwnUse) throw asleepError();
  queue.announce(*this);
}

bool Use::isWithinUseOf(const ManagedPool* target) const {
  if (state_ == State::Active && std::ranges::find(reads_, target) != reads_.end()) return true;
  return std::ranges::any_of(within_, [&](const std::shared_ptr<Use>& outer) {
    return outer->state_ == State::Active && (target ? outer->pool.get() == target : outer->pool->sleepsByItself());
  });
}

bool Use::request() {
  UseQueue& queue = UseQueue::instance();
  const UseQueue::Lock lock(queue.mutex);
  if (state_ == State::Announced && !cancelled_) queue.request(*this);
  if (state_ == State::Waiting) Swapper::serveWakes(*pool);
  return state_ == State::Active;
}

void Use::whenAnswered(std::function<void()> listener) {
  const UseQueue::Lock lock(UseQueue::instance().mutex);
  if (state_ == State::Waiting) {
    listener_ = std::move(listener);
  } else {
    listener();
  }
}

void Use::check() {
  const UseQueue::Lock lock(UseQueue::instance().mutex);
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  if (state_ != State::Active) throw std::runtime_error("The wait was cancelled");
}

void Use::wait(std::optional<Bytes> expected) {
  UseQueue& queue = UseQueue::instance();
  {
    const UseQueue::Lock lock(queue.mutex);
    expected_ = expected;
  }
  used_ = peak_ = 0;
  if (!request()) {
    UseQueue::Lock lock(queue.mutex);
    queue.changed.wait(lock, [&] { return state_ != State::Waiting; });
  }
  check();
}

void Use::pause() noexcept {
  UseQueue& queue = UseQueue::instance();
  const UseQueue::Lock lock(queue.mutex);
  if (state_ != State::Ended) queue.leave(*this, State::Announced);
}

bool Use::cancel() noexcept {
  UseQueue& queue = UseQueue::instance();
  const UseQueue::Lock lock(queue.mutex);
  cancelled_ = true;
  if (state_ == State::Waiting) queue.leave(*this, State::Announced);
  queue.changed.notify_all();
  return state_ == State::Active;
}

void Use::end() noexcept {
  UseQueue& queue = UseQueue::instance();
  const UseQueue::Lock lock(queue.mutex);
  if (state_ == State::Ended) return;
  queue.leave(*this, State::Ended);
  Swapper::startTimer(pool);
  if (kind == Kind::Sleep) Swapper::serveWakes(*pool);
}

void Use::noteReads(const ManagedPool& other) {
  const UseQueue::Lock lock(UseQueue::instance().mutex);
  reads_.push_back(&other);
}

void Use::noteAllocated(std::int64_t bytes) noexcept {
  const std::int64_t now = used_ += bytes;
  if (now > peak_) peak_ = now;
}

}  // namespace cuda_allocator
