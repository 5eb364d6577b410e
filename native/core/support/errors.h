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

}  // namespace cuda_allocator
