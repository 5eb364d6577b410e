// A thread that does its tasks in order.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

namespace cuda_allocator::ort {

class SerialThread {
 public:
  SerialThread() = default;
  SerialThread(const SerialThread&) = delete;
  SerialThread& operator=(const SerialThread&) = delete;
  // Waits for every task.
  ~SerialThread() {
    {
      const std::lock_guard lock(mutex_);
      ending_ = true;
    }
    changed_.notify_one();
    thread_.join();
  }

  // The task must not throw.
  void add(std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    hasTask_ = true;
    changed_.notify_one();
  }

 private:
  using Clock = std::chrono::steady_clock;
  // Waking a thread costs a tiny model as much as a run. So after a task this short, the next is awaited on the CPU for
  // as long as that task took.
  static constexpr std::chrono::microseconds kShortTask{500};
  static constexpr std::chrono::microseconds kLeastSpin{50};

  void runTasks() {
    while (std::function<void()> task = next()) {
      const Clock::time_point start = Clock::now();
      std::exchange(task, nullptr)();
      const Clock::duration took = Clock::now() - start;
      const Clock::time_point until = start + took + std::max<Clock::duration>(took, kLeastSpin);
      while (took < kShortTask && !hasTask_ && Clock::now() < until) std::this_thread::yield();
    }
  }

  std::function<void()> next() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return ending_ || !tasks_.empty(); });
    if (tasks_.empty()) return nullptr;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    hasTask_ = !tasks_.empty();
    return task;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  bool ending_ = false;
  std::atomic<bool> hasTask_ = false;
  std::thread thread_{[this] { runTasks(); }};
};

}  // namespace cuda_allocator::ort
