// Requests that wait for a pool's memory, first come first served among all threads.
// While a pool has any, a background task allocates for the first. That task polls the pool's counters, so a free
// has nobody to wake, and memory that another process gives up is seen as well.
#pragma once

#include <functional>

#include "runtime/managed_pool.h"

namespace cuda_allocator {

struct QueuedRequest;

// One request's place in its pool's queue. Destroying it leaves the queue, and frees a block that was not taken.
class QueuePlace {
 public:
  struct Wanted {
    PoolPtr pool;
    Bytes bytes = 0;
    std::shared_ptr<Stream> stream;
    std::string label;
    std::optional<Bytes> maxBytes;  // of a resizable block
    bool shareable = false;
  };
  enum class Status : std::uint8_t {
    Waiting,
    Granted,
    NeverFits,
    Closed,  // the pool or the stream was, or the request has left
  };

  static bool anyWaitingFor(const ManagedPool& pool);

  explicit QueuePlace(Wanted wanted);
  ~QueuePlace() { leave(false); }
  QueuePlace(const QueuePlace&) = delete;
  QueuePlace& operator=(const QueuePlace&) = delete;

  // Calls back once, on any thread: when the request has ended, or to say that it is first and memory is short.
  void onUpdate(std::function<void()> listener);
  // If the status is Granted, `block` is now the caller's. Throws whatever else than shortage made the request fail.
  Status take(const ManagedPool& expected, Block*& block);
  // Returns whether a try is still under way, and so holds the pool. `wait` waits for that try, and so for the GPU.
  bool leave(bool wait) noexcept;

 private:
  const std::shared_ptr<QueuedRequest> request_;
};

}  // namespace cuda_allocator
