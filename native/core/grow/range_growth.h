// Growth in a range: claim a span of free blocks and holes, and put a new or an idle handle behind each hole.
#pragma once

#include "core/grow/growth.h"
#include "core/policy/moves.h"

namespace cuda_allocator {

class RangeGrowth final : public Growth {
 public:
  RangeGrowth(Guarded<PoolState>& state, Releaser& releaser, Request& request, Effort effort);
  ~RangeGrowth() override { abandon(); }

 private:
  struct Piece;

  Block* grow() override;
  Block* fillSpan();
  bool fallBackToSegments(const BackendError& error);
  void releaseOtherClasses();
  policy::Span findSpan(const PoolState& state) const;
  void claimSpan();
  void addRange(Bytes size);
  bool planPiece(PoolState& state, Piece& piece);
  bool createHandle(Piece& piece);
  void mapPiece(Piece& piece);
  void abandon() noexcept;
  void unclaim(PoolState& state) noexcept;

  policy::Search search_ = policy::Search::Quick;
  Bytes page_ = 0;
  policy::Span span_;      // its blocks are claimed
  Block* next_ = nullptr;  // the first of them that may be a hole
};

}  // namespace cuda_allocator
