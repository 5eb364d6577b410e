// Tells a JavaScript thread what has happened on any other: memory that went back to the driver, and requests of
// native code's that ran out of memory.
#pragma once

#include <deque>
#include <functional>
#include <map>

#include "core/support/settings.h"
#include "runtime/labelled_buffer.h"

namespace cuda_allocator {

class ManagedPool;

// A request that ran out of memory.
struct Refusal {
  Bytes bytes = 0;
  std::weak_ptr<ManagedPool> pool;
  Stats stats;                                 // at that moment, before the caller freed anything
  std::vector<LabelledBuffer> sessionBuffers;  // at that moment too
};

class Feed {
 public:
  struct Source {
    BackendKind backend;
    int device;
    bool pinned;
    auto operator<=>(const Source&) const = default;
  };
  struct Events {
    std::map<Source, Bytes> released;
    std::deque<Refusal> refusals;
  };

  // `wake` is called, on any thread, when there is something to take and was nothing before.
  explicit Feed(std::function<void()> wake);
  ~Feed();
  Feed(const Feed&) = delete;
  Feed& operator=(const Feed&) = delete;

  Events take();
  static void publishRelease(const Source& source, Bytes bytes) noexcept;
  // `except` is the feed of a thread that is told in another way.
  static void publishRefusal(const Refusal& refusal, const Feed* except) noexcept;

 private:
  template <class Add>
  static void publish(const Feed* except, Add add) noexcept;

  const std::function<void()> wake_;
  Events events_;
};

}  // namespace cuda_allocator
