// The graph captures that native callers have announced. A wait for the whole device would ruin them.
// Every call is thread-safe.
#pragma once

#include <map>
#include <set>
#include <thread>

#include "core/streams/stream.h"

namespace cuda_allocator {

class Captures {
 public:
  void begin(const std::shared_ptr<Stream>& stream);
  void end(const Stream& stream) { forgetFinished(&stream); }
  bool any() const { return any_; }
  // Notes a stream, known to be alive, that may have joined a capture. It may be gone by the time that ends.
  void note(const std::shared_ptr<Stream>& stream) noexcept;

  // Runs `work` unless a capture is under way. None begins meanwhile.
  template <class Work>
  void whenNone(Work work) {
    const std::lock_guard lock(beginning_);
    forgetFinished(nullptr);
    if (!any()) work();
  }

 private:
  void forgetFinished(const Stream* ended);

  std::mutex beginning_;
  std::mutex mutex_;
  std::atomic<bool> any_ = false;
  std::map<std::shared_ptr<Stream>, std::thread::id> begunBy_;
  std::set<std::shared_ptr<Stream>> members_;
};

}  // namespace cuda_allocator
