#pragma once

#include <thread>

#include "exerciser.h"

namespace cuda_allocator {

// Closes a pool whose buffers are all freed, and checks by the driver's count that nothing of ours remains.
inline void closeAndExpectNothingLeft(PoolPtr pool) {
  pool->close();
  pool.reset();
  expect(PoolRegistry::instance().shutdown() == 0, "no live bytes");
  SimUsage left{};
  // The background may hold the last reference for a moment more.
  for (int wait = 0; wait < 20000; wait++) {
    simUsage(0, &left);
    if (left.contextRefs == 0) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  expect(left.bytes + left.handles + left.mappings + left.ranges + left.pinnedBytes == 0, "no memory to be left");
  expect(left.contextRefs == 0, "the context to be released");
}

}  // namespace cuda_allocator
