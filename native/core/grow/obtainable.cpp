#include "core/grow/obtainable.h"

namespace cuda_allocator {
namespace {

bool isUnused(const Block* block) {
  return block && block->state != BlockState::Live && block->state != BlockState::Piece;
}

// What a request could use of the backings that live blocks keep.
class Stranded {
 public:
  Stranded(const PoolState& state, Bytes size) : state_(state), size_(size) {}

  // `first` begins a run of unused blocks.
  void add(const Block& first) {
    const Block* last = &first;
    while (isUnused(last->after)) last = last->after;
    const Bytes length = last->end() - first.address;
    const Bytes front = first.before ? state_.backings.containing(first.address - 1).end() - first.address : 0;
    const Bytes back = last->after ? last->end() - state_.backings.containing(last->end()).address : 0;
    if (length >= size_) inOneRun_ = std::max(inOneRun_, front + back);
    if (front > length || !state_.virtualMemory) return;  // it reaches no edge of a handle
    front_ = std::max(front_, front);
    back_ = std::max(back_, back);
  }
  Bytes most() const { return std::min(size_, std::max(inOneRun_, front_ + back_)); }

 private:
  const PoolState& state_;
  const Bytes size_;
  Bytes inOneRun_ = 0;
  Bytes front_ = 0;  // a stitched block can begin in the free tail of any handle, and end in the head of any other
  Bytes back_ = 0;
};

}  // namespace

Bytes mostObtainable(PoolState& state, Bytes bytes, bool toItself, Bytes deviceRoom) {
  const Counters& count = state.accounts.count();
  if (bytes > minusOrZero(count.limitBytes, count.allocatedBytes)) return 0;
  const Bytes kept = count.reservedBytes - state.releasable();
  const Bytes fresh =
      roundDown(minusOrZero(std::min(count.limitBytes, deviceRoom), kept), state.traits.segmentMultiple);
  const Bytes withAllIdle = fresh + kept - count.allocatedBytes;
  if (toItself || fresh >= bytes || withAllIdle < bytes) return fresh;
  if (state.retaining) return withAllIdle;  // it keeps even the backings that no live block touches

  const SizeClasses usable = policy::usableBy(policy::classify(bytes, state.thresholds), true);
  Stranded stranded(state, roundUp(bytes, kAlignment));
  const auto consider = [&](const Block& block) {
    if (!isUnused(block.before) && usable.has(block.sizeClass)) stranded.add(block);
  };
  state.layout.lanes.forEach([&](const Lane& lane) {
    for (const FreeIndex& index : lane.free) {
      for (const Block* block = index.largest(); block; block = index.nextSmaller(block)) consider(*block);
    }
  });
  state.pending.forEach([&](const Pending& entry) {
    for (const Block* block = entry.blocks; block; block = block->nextFree) consider(*block);
  });
  return fresh + stranded.most();
}

}  // namespace cuda_allocator
