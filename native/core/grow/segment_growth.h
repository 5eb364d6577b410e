// Growth by one segment.
#pragma once

#include "core/grow/growth.h"

namespace cuda_allocator {

class SegmentGrowth final : public Growth {
 public:
  using Growth::Growth;

 private:
  Block* grow() override;
  void plan();
};

}  // namespace cuda_allocator
