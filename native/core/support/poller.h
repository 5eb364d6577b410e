// Runs each of its tasks in the background, again and again until the task is done.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>

namespace cuda_allocator {

class Poller {
 public:
  using Clock = std::chrono::steady_clock;
  using Delay = std::chrono::microseconds;
  // Returns how long to wait before its next run, or nothing when it is done.
  using Task = std::function<std::optional<Delay>()>;

  // Its tasks may block. They take turns on one thread, and any that takes long is left behind on a thread of its own.
  static Poller& background();
  // Notices finished work, on one thread. Nothing on it may block.
  static Poller& forPromises();

  void add(Task task, Delay delay = Delay::zero());
  void runOnce(std::function<void()> action);
  // Runs `action` once every task that is here now has run again, or is blocked.
  void afterEveryTask(std::function<void()> action);

 private:
  explicit Poller(bool tasksMayBlock) : tasksMayBlock_(tasksMayBlock) {}
  void addAt(Clock::time_point due, Task task);
  void startThread();
  void run();

  const bool tasksMayBlock_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::multimap<Clock::time_point, Task> tasks_;
  unsigned idleThreads_ = 0;
  std::optional<Clock::time_point> latestStart_;  // of the latest task to start, while it runs
};

}  // namespace cuda_allocator
