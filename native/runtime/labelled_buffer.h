// A live buffer that native code holds, for the reports that say who has a pool's memory.
#pragma once

#include "backend/backend.h"

namespace cuda_allocator {

using SharedLabel = std::shared_ptr<const std::string>;

struct LabelledBuffer {
  Address address;
  Bytes bytes;
  SharedLabel label;
};

}  // namespace cuda_allocator
