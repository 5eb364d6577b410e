// The ways in which a pool refuses a request.
#pragma once

#include <stdexcept>

namespace cuda_allocator {

struct OutOfMemory : std::runtime_error {
  explicit OutOfMemory(const char* why = "out of memory") : std::runtime_error(why) {}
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
      "Others took the device's memory while buffers were being moved. Their bytes are safe on the host. Make room, "
      "and their next use brings them back.");
}

inline WrongState notRetainingError() {
  return WrongState(
      "The stream is capturing a graph, whose replays would overwrite this memory once it was reused. Allocate from "
      "new Allocator({ retain: true }) or, in the C API, with graph_alloc.");
}

}  // namespace cuda_allocator
