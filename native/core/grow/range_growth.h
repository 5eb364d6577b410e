// Growth under virtual memory. It claims a span of free blocks and holes, and puts a new handle behind each hole. Or,
// in a pool that holds enough, it stitches the idle handles together, after creating what they lack.
#pragma once

#include "core/grow/growth.h"
#include "core/grow/stitching.h"

namespace cuda_allocator {

class RangeGrowth final : public Growth {
 public:
  RangeGrowth(Guarded<PoolState>& state, Releaser& releaser, Request& request, Effort effort);
  ~RangeGrowth() override { abandon(); }

 private:
  struct Piece;

  Block* grow() override;
  Block* place();
  bool fallBackToSegments(const BackendError& error);
  Block* choose(PoolState& state, Stitching& stitching);
  std::optional<policy::Stitch> planStitch(const PoolState& state, const FreeMap& free, Run begun,
                                           Bytes unmapped) const;
  Block* tryStitching(Stitching& stitching);
  policy::Span findSpan(const PoolState& state) const;
  void addRange();
  void releaseOtherClasses();
  bool fillSpan();
  bool planPiece(PoolState& state, Piece& piece);
  bool createHandle(Piece& piece);
  void mapPiece(Piece& piece);
  void abandon() noexcept;
  void unclaim(PoolState& state) noexcept;

  Bytes page_ = 0;
  bool mayStitch_ = true;
  Bytes lacking_ = 0;      // for an alias; if any, the span is to hold some of that and not the request
  policy::Span span_;      // its blocks are claimed
  Block* next_ = nullptr;  // the first of them that may be a hole
};

}  // namespace cuda_allocator
