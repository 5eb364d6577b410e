#include "core/support/poller.h"

#include <bit>
#include <thread>

namespace cuda_allocator {
namespace {

// A task that has run for this long counts as blocked, and the next one starts beside it.
constexpr std::chrono::milliseconds kBlockedAfter(2);

// On a grid of about the delay itself, so that tasks with like delays share one wake-up.
Poller::Clock::time_point dueAfter(Poller::Delay delay) {
  const Poller::Clock::time_point now = Poller::Clock::now();
  if (delay == Poller::Delay::zero()) return now;
  const Poller::Delay step(std::bit_floor(static_cast<std::uint64_t>(delay.count())));
  return now + step - (now.time_since_epoch() % step);
}

Poller::Task once(std::function<void()> action) {
  return [action = std::move(action)]() -> std::optional<Poller::Delay> {
    action();
    return std::nullopt;
  };
}

}  // namespace

// No poller is ever destroyed or joined: exit must not wait for the GPU.
Poller& Poller::background() {
  static Poller& poller = *new Poller(true);
  return poller;
}

Poller& Poller::forPromises() {
  static Poller& poller = *new Poller(false);
  return poller;
}

void Poller::add(Task task, Delay delay) {
  const std::lock_guard lock(mutex_);
  addAt(dueAfter(delay), std::move(task));
}

void Poller::runOnce(std::function<void()> action) { add(once(std::move(action))); }

// The first step comes after the task that is running, which by then has its next turn.
void Poller::afterEveryTask(std::function<void()> action) {
  runOnce([this, action = std::move(action)] {
    const std::lock_guard lock(mutex_);
    addAt(tasks_.empty() ? Clock::now() : tasks_.rbegin()->first, once(action));
  });
}

void Poller::addAt(Clock::time_point due, Task task) {
  if (idleThreads_ == 0 && (tasksMayBlock_ || !latestStart_)) startThread();
  const auto added = tasks_.emplace(due, std::move(task));
  if (added == tasks_.begin()) changed_.notify_one();
}

void Poller::startThread() {
  std::thread([this] { run(); }).detach();
  idleThreads_++;
}

void Poller::run() {
  std::unique_lock lock(mutex_);
  for (;;) {
    if (tasks_.empty()) {
      changed_.wait(lock);
      continue;
    }
    const Clock::time_point now = Clock::now();
    const Clock::time_point due = std::max(tasks_.begin()->first, latestStart_ ? *latestStart_ + kBlockedAfter : now);
    if (due > now) {
      changed_.wait_until(lock, due);
      continue;
    }
    auto entry = tasks_.extract(tasks_.begin());
    latestStart_ = now;
    try {
      if (--idleThreads_ == 0 && tasksMayBlock_) startThread();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the other tasks then wait for this one
    }
    if (!tasks_.empty()) changed_.notify_one();  // another thread watches them meanwhile
    lock.unlock();
    std::optional<Delay> again;
    try {
      again = entry.mapped()();
    } catch (const std::exception&) {
      again = std::chrono::milliseconds(10);
    }
    if (!again) entry = {};  // what the task holds is destroyed outside the lock
    lock.lock();
    if (latestStart_ == now) latestStart_.reset();
    if (again) {
      entry.key() = dueAfter(*again);
      tasks_.insert(std::move(entry));
    }
    if (idleThreads_ >= 2) return changed_.notify_one();
    idleThreads_++;
  }
}

}  // namespace cuda_allocator
