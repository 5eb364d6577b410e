#include "core/support/poller.h"

#include <bit>
#include <thread>

namespace cuda_allocator {
namespace {

// On a grid of about the delay itself, so that tasks with like delays share one wake-up.
Poller::Clock::time_point dueAfter(Poller::Delay delay) {
  const Poller::Clock::time_point now = Poller::Clock::now();
  if (delay == Poller::Delay::zero()) return now;
  const Poller::Delay step(std::bit_floor(static_cast<std::uint64_t>(delay.count())));
  return now + step - (now.time_since_epoch() % step);
}

}  // namespace

// No poller is ever destroyed or joined: exit must not wait for the GPU.
Poller& Poller::forReleases() {
  static Poller& poller = *new Poller();
  return poller;
}

Poller& Poller::forPromises() {
  static Poller& poller = *new Poller();
  return poller;
}

void Poller::add(Task task, Delay delay) {
  const std::lock_guard lock(mutex_);
  if (!started_) std::thread([this] { run(); }).detach();
  started_ = true;
  const auto added = tasks_.emplace(dueAfter(delay), std::move(task));
  if (added == tasks_.begin()) changed_.notify_one();
}

void Poller::run() {
  std::unique_lock lock(mutex_);
  for (;;) {
    if (tasks_.empty()) {
      changed_.wait(lock);
      continue;
    }
    if (const Clock::time_point due = tasks_.begin()->first; due > Clock::now()) {
      changed_.wait_until(lock, due);
      continue;
    }
    auto entry = tasks_.extract(tasks_.begin());
    lock.unlock();
    std::optional<Delay> again;
    try {
      again = entry.mapped()();
    } catch (const std::exception&) {
      again = std::chrono::milliseconds(10);
    }
    if (!again) entry = {};  // what the task holds is destroyed outside the lock
    lock.lock();
    if (!again) continue;
    entry.key() = dueAfter(*again);
    tasks_.insert(std::move(entry));
  }
}

}  // namespace cuda_allocator
