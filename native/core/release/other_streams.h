// Live blocks that are used on more than one stream, and the frees that must therefore wait behind fences.
#pragma once

#include "core/state/pool_state.h"

namespace cuda_allocator {

struct OtherUses {
  std::vector<Fence> fences;              // a ticket of 0 stands for all that is queued by the time the block is freed
  std::shared_ptr<Stream> orderedOn;      // if not the stream that it was allocated on
  Bytes maxBytes = 0;                     // of a resizable block
  std::shared_ptr<CustomSegment> custom;  // that the block is in
  Alias* alias = nullptr;                 // of a stitched block
  Block* pieces = nullptr;                // a chain of the blocks at its homes, in order
};

inline Bytes maxBytesOf(const Block& block) {
  return std::max(block.requested(), block.uses ? block.uses->maxBytes : 0);
}

inline CustomSegment* customSegmentOf(const Block& block) { return block.uses ? block.uses->custom.get() : nullptr; }

inline void checkUsable(const Block& block) {
  if (const CustomSegment* segment = customSegmentOf(block)) segment->checkUsable();
}

// Whether a freed block can go straight back into its lane.
inline bool reusableAtOnce(const Block& block, const Lane& lane) {
  if (block.uses || block.sizeClass >= SizeClass::Recycled) return false;
  return lane.id == kDefaultLane || (!lane.stream->foreign() && !lane.stream->closed());
}

void addUse(PoolState& state, Block& block, const std::shared_ptr<Stream>& stream, Ticket ticket);
// The stream that a live block's operations go on: its own or, once that is closed, the default one behind it.
std::shared_ptr<Stream> currentStreamOf(Guarded<PoolState>& guarded, Block& block);
// Whether any stream of a live block is capturing a graph. A foreign one is asked only if `cause` vouches for it.
bool usedByCapture(Guarded<PoolState>& guarded, const Block& block, FreeCause cause);
// From now on the memory of this live block serves only captures.
void moveToGraphLane(PoolState& state, Block& block);
// Throws only std::bad_alloc, and then leaves the block live.
void freeBehindFences(Guarded<PoolState>& guarded, Block* block, FreeCause cause);

}  // namespace cuda_allocator
