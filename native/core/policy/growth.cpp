#include "core/policy/growth.h"

#include <algorithm>

namespace cuda_allocator::policy {
namespace {

constexpr Bytes kLargestHandle = 128 * kMiB;
constexpr Bytes kHandlesInDevice = 512;
constexpr Bytes kHandlesInPool = 256;

bool joinsSpan(const Block* block, const Lane& lane) {
  return block && (block->isFreeIn(lane.id) || block->isFreeIn(kHoleLane));
}

// Grows a span away from one edge of `anchor` until it is `size` long.
Span spanFrom(Block* anchor, bool upwards, const Lane& lane, Bytes size, Bytes page) {
  Bytes length = 0;
  Bytes unmapped = 0;
  for (Block* block = anchor; joinsSpan(block, lane); block = upwards ? block->after : block->before) {
    const bool hole = block->lane == kHoleLane;
    const Bytes part =
        hole ? std::min(block->size, roundUp(size - length, page)) : std::min(block->size, size - length);
    length += part;
    unmapped += hole ? part : 0;
    if (length < size) continue;
    if (upwards) return {anchor, anchor->address, anchor->address + length, unmapped};
    return {block, anchor->end() - length, anchor->end(), unmapped};
  }
  return {};
}

}  // namespace

Bytes segmentSize(SizeClass sizeClass, Bytes size, Bytes multiple, const Situation& situation) {
  if (sizeClass == SizeClass::Small) return kSmallestPage;
  const Bytes exact = roundUp(size, multiple);
  if (sizeClass != SizeClass::Large) return exact;
  // Pinned memory is scarce and slow to get: steps under 1% let near sizes share a segment and waste little.
  if (multiple < kSmallestPage) return roundUp(size, std::max(multiple, std::bit_floor(size) / 128));
  // Middling requests share a segment, since each alone would waste much of its last page.
  const Bytes shared = 20 * kMiB;
  return size < shared / 2 && shared <= std::min(situation.room, situation.maxCached) ? shared : exact;
}

// Addresses are finite, and shared with the host, so a pool takes them in step with its use. The steps are large, as
// blocks cannot merge across ranges. Moves leave holes behind, so in the end a range is larger than the pool's limit.
Bytes rangeSize(Bytes size, Bytes reserved, Bytes limit, Bytes page) {
  constexpr Bytes kStep = 64;
  const Bytes inUse = std::min(roundUp(size, page) + reserved, limit);
  return roundUp(std::max(size, std::min(2 * limit, kStep * inUse)), page);
}

Span findSpan(const Layout& layout, const Lane& lane, SizeClass sizeClass, Bytes size, Bytes page) {
  Span best;
  const auto consider = [&](Block* anchor, bool upwards) {
    const Span span = spanFrom(anchor, upwards, lane, size, page);
    if (span.first && (!best.first || span.unmapped < best.unmapped)) best = span;
  };
  if (Block* hole = layout.lanes[kHoleLane].index(sizeClass).find(roundUp(size, page))) {
    consider(joinsSpan(hole->before, lane) ? hole->before : hole, true);
  }
  const FreeIndex& index = lane.index(sizeClass);
  Block* block = index.largest();
  for (unsigned seen = 0; block && seen < kCandidates; seen++, block = index.nextSmaller(block)) {
    consider(block, true);
    consider(block, false);
  }
  return best;
}

// Big handles mean few driver calls, but a live block strands the rest of the handles at its two ends. So a handle
// fits its gap, within two bounds: small beside the device, and not tiny beside what the pool already holds.
Bytes handleSize(SizeClass sizeClass, Bytes gap, Bytes hole, const Situation& situation) {
  if (sizeClass == SizeClass::Small) return situation.page;
  const Bytes least = std::min(situation.held / kHandlesInPool, situation.maxCached);
  const Bytes most = std::min({kLargestHandle, situation.capacity() / kHandlesInDevice, situation.room, hole});
  return std::max(situation.page, roundDown(std::min(std::max(gap, least), most), situation.page));
}

}  // namespace cuda_allocator::policy
