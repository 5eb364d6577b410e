// The tries of the request that is first in its pool's queue. A miss that fails costs the pool its cache, so after the
// first it tries only when the figures show that it could succeed.
#pragma once

#include "core/support/poller.h"
#include "runtime/allocation_queue.h"

namespace cuda_allocator {

class QueueTries {
 public:
  struct Outcome {
    QueuePlace::Status status = QueuePlace::Status::Waiting;
    Block* block = nullptr;
    std::exception_ptr failure = nullptr;
    bool remind = false;  // its owner is to be told that memory is still short
  };

  static bool neverFits(const QueuePlace::Wanted& wanted);

  Outcome next(const QueuePlace::Wanted& wanted) noexcept;
  Poller::Delay pause() const;

 private:
  using Clock = Poller::Clock;

  Block* tryToAllocate(const QueuePlace::Wanted& wanted);
  Bytes obtainable(const QueuePlace::Wanted& wanted);
  Clock::duration waited() const { return Clock::now() - start_; }

  const Clock::time_point start_ = Clock::now();
  Clock::time_point nextReminder_ = start_;
  // The first try, and ever rarer ones after it in case a driver grants more than it reports.
  Clock::time_point nextBlindTry_ = start_;
  Bytes failedWith_ = 0;  // what seemed obtainable at a try that failed all the same
  Clock::duration lookTook_{};
  std::optional<Bytes> ourPartOfDevice_;  // free, or reserved by this process's pools
  Clock::time_point nextDriverQuery_ = start_;
};

}  // namespace cuda_allocator
