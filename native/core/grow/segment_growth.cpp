#include "core/grow/segment_growth.h"

#include "core/release/eviction.h"

namespace cuda_allocator {

void SegmentGrowth::plan() {
  Bytes evicted = 0;
  {
    const auto state = state_.lock();
    policy::Situation now = situation(*state);
    if (effort_ == Effort::Regardless) now.room = 0;  // ask for no more than is needed
    missing_ = nextPiece_ =
        policy::segmentSize(request_.sizeClass, request_.size(), state->traits.segmentMultiple, now);
    const Bytes wanted = policy::toReleaseBeforeSegment(nextPiece_, now);
    evicted = evictOwn(*state, wanted);
    if (evicted < wanted && !state->layout.lanes.isOnlyUser(request_.lane))
      evicted += evictFromAnyLane(*state, wanted - evicted);
  }
  finishReleases(evicted);
}

Block* SegmentGrowth::grow() {
  if (nextPiece_ == 0) plan();
  // Host memory comes first, so that nothing can fail once the driver has said yes.
  Backings::Prepared backing;
  Block* block = nullptr;
  Block* spare = nullptr;
  {
    const auto state = state_.lock();
    if (roomLacking(*state) > 0) return nullptr;
    backing = state->backings.prepare(nextPiece_, nullptr);
    state->layout.nodes.ensure(2);
    spare = state->layout.addRegion(0, 0, SizeClass::Empty);
    block = state->layout.addRegion(0, 0, SizeClass::Empty);
    state->accounts.ask(nextPiece_);
  }
  Address address = 0;
  try {
    address = SegmentSource(request_.memory, request_.extras.custom).allocate(nextPiece_);
  } catch (...) {
    const auto state = state_.lock();
    state->accounts.answered(nextPiece_);
    state->layout.nodes.push(spare);
    state->layout.nodes.push(block);
    throw;
  }
  const auto state = state_.lock();
  state->accounts.answered(nextPiece_);
  state->accounts.reserved(nextPiece_);
  state->accounts.countMiss();
  state->backings.add(std::move(backing), address);
  state->layout.nodes.push(spare);
  state->layout.nodes.push(block);
  block = state->layout.addRegion(address, nextPiece_, request_.sizeClass);
  block->lane = kCleanLane;
  return serveFromSpan(*state, request_, block, block->end());
}

}  // namespace cuda_allocator
