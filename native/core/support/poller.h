// A background thread that runs each of its tasks again and again until the task is done.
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

  // Gives memory back. Its driver calls may wait for the GPU.
  static Poller& forReleases();
  // Notices finished work. Nothing on it may block.
  static Poller& forPromises();

  void add(Task task, Delay delay = Delay::zero());

 private:
  Poller() = default;
  [[noreturn]] void run();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::multimap<Clock::time_point, Task> tasks_;
  bool started_ = false;
};

}  // namespace cuda_allocator
