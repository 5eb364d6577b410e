// The ways in which a pool refuses a request.
#pragma once

#include <stdexcept>

namespace cuda_allocator {

struct OutOfMemory : std::runtime_error {
  OutOfMemory() : std::runtime_error("out of memory") {}
};

struct PoolClosed : std::runtime_error {
  PoolClosed() : std::runtime_error("the allocator is closed") {}
};

struct WrongState : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline WrongState asleepError() { return WrongState("The allocator is asleep. Await wake() first."); }

inline WrongState interruptedError() {
  return WrongState(
      "Others took the device's memory while buffers were being moved. Their bytes are safe on the host, but their "
      "pointers must not be used. Make room, and call compact() to bring them back.");
}

}  // namespace cuda_allocator
