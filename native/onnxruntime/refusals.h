// The requests of ONNX Runtime's that failed. Its allocator interface has no place for a reason.
#pragma once

#include <deque>
#include <exception>
#include <functional>

#include "runtime/managed_pool.h"

namespace cuda_allocator::ort {

struct Refusal {
  std::uint32_t id = 0;  // by which JavaScript finds the out-of-memory error; 0 for any other cause
  Bytes bytes = 0;
  std::weak_ptr<ManagedPool> pool;
  Stats stats;  // at that moment, before the failed run freed its tensors
  std::exception_ptr cause;
};

// Call inside a catch block. `pool` is null if none could be opened.
void noteRefusal(const PoolPtr& pool, Bytes bytes) noexcept;
// The calling thread's latest, which is then forgotten.
std::optional<Refusal> takeLastRefusal() noexcept;

// Tells a listener of every request that ran out of memory, on whichever thread.
class RefusalFeed {
 public:
  // `wake` is called, on any thread, when there is something to take and was nothing before.
  explicit RefusalFeed(std::function<void()> wake);
  ~RefusalFeed();
  RefusalFeed(const RefusalFeed&) = delete;
  RefusalFeed& operator=(const RefusalFeed&) = delete;

  std::deque<Refusal> take();
  static void publish(const Refusal& refusal);

 private:
  const std::function<void()> wake_;
  std::deque<Refusal> waiting_;
};

}  // namespace cuda_allocator::ort
