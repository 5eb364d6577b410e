#include "core/policy/growth.h"

#include <algorithm>

#include "core/policy/fit.h"

namespace cuda_allocator::policy {
namespace {

bool joinsSpan(const Block* block, const Lane& lane) {
  return block && (block->isFreeIn(lane.id) || block->isFreeIn(kCleanLane) || block->isFreeIn(kHoleLane));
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

// Segments cannot merge, so sizes that keep rising would leave a trail of them that nothing fits in.
Bytes toReleaseBeforeSegment(Bytes size, const Situation& situation) {
  constexpr Bytes kAlwaysAllowed = 32 * kMiB;
  return minusOrZero(situation.held + size, std::max(kAlwaysAllowed, 4 * situation.demand));
}

Bytes segmentSize(SizeClass sizeClass, Bytes size, Bytes multiple, const Situation& situation) {
  if (sizeClass == SizeClass::Small) return kSmallestPage;
  const Bytes exact = roundUp(size, multiple);
  if (sizeClass > SizeClass::Large) return exact;
  // Once sizes are seen to rise, a segment has room for the next few.
  const Bytes ahead = roundUp(size + (size / 4), multiple);
  if (toReleaseBeforeSegment(exact, situation) > 0 && ahead <= std::min(situation.room, exact + situation.maxCached))
    return ahead;
  // Pinned memory is scarce and slow to get: steps under 1% let near sizes share a segment and waste little.
  if (multiple < kSmallestPage) return roundUp(size, std::max(multiple, std::bit_floor(size) / 128));
  // Middling requests share a segment, since each alone would waste much of its last page.
  const Bytes shared = 20 * kMiB;
  return size < shared / 2 && shared <= std::min(situation.room, situation.maxCached) ? shared : exact;
}

// Addresses are finite, and shared with the host, so a pool takes them in step with its use. The steps are large, as
// blocks cannot merge across ranges. Releases leave holes, so in the end a range is larger than the pool's limit.
Bytes rangeSize(Bytes size, Bytes reserved, Bytes limit, Bytes page) {
  constexpr Bytes kStep = 16;
  const Bytes inUse = std::min(roundUp(size, page) + reserved, limit);
  return roundUp(std::max(size, std::min(2 * limit, kStep * inUse)), page);
}

Span findJoinedFit(const Layout& layout, const Lane& lane, SizeClass sizeClass, Bytes size) {
  if (sizeClass > SizeClass::Large || layout.lanes[kCleanLane].index(sizeClass).empty()) return {};
  const Span span = findSpan(layout, lane, sizeClass, size, kSmallestPage);
  return span.unmapped == 0 ? span : Span{};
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
  for (const Lane* each : {&lane, &layout.lanes[kCleanLane]}) {
    const FreeIndex& index = each->index(sizeClass);
    Block* block = index.largest();
    for (unsigned seen = 0; block && seen < kCandidates; seen++, block = index.nextSmaller(block)) {
      consider(block, true);
      consider(block, false);
    }
  }
  return best;
}

Span findHole(const Layout& layout, SizeClass sizeClass, Bytes size, Bytes page) {
  Block* hole = layout.lanes[kHoleLane].index(sizeClass).find(page);
  return hole ? Span{hole, hole->address, hole->address + std::min(size, hole->size), std::min(size, hole->size)}
              : Span{};
}

Span findSpanAfter(const Block& live, const Lane& lane, Bytes size, Bytes page) {
  return spanFrom(live.after, true, lane, size, page);
}

// In steps, so that maximums which keep changing can still reuse a few ranges.
Bytes resizableRangeSize(Bytes maxSize, Bytes page) {
  return roundUp(roundUp(maxSize, std::max<Bytes>(1, std::bit_floor(maxSize) / 4)), page);
}

// A resizable block is always the first of its range, so a range that begins with a free block has none.
Span findVacantRange(const Layout& layout, const Ranges& ranges, const Lane& lane, Bytes size, Bytes maxSize,
                     Bytes page) {
  for (const Lane* each : {&lane, &layout.lanes[kCleanLane]}) {
    const FreeIndex& index = each->index(SizeClass::Resizable);
    for (Block* block : {index.find(roundUp(size, page)), index.largest()}) {
      for (unsigned seen = 0; block && seen < kCandidates; seen++, block = index.nextSmaller(block)) {
        if (block->before || ranges.all().at(block->address) < maxSize) continue;
        if (const Span span = spanFrom(block, true, lane, size, page); span.first) return span;
      }
    }
  }
  return {};
}

// A live block keeps at most the rest of the handles at its two ends: under 32 MiB for a medium one, and under 128 MiB
// for a large one. The driver's time goes by the handle, so they are that large while there is room to spare. Once the
// demand is a good part of what the pool may have, what live blocks strand decides whether the job fits.
Bytes largestHandle(SizeClass sizeClass, const Situation& situation) {
  if (sizeClass == SizeClass::Small) return situation.page;
  Bytes largest = 2 * kLargestMediumRequest;
  if (situation.demand > situation.capacity() / 5 * 3) largest = std::min(largest, situation.capacity() / 192);
  return std::max(situation.page, roundDown(sizeClass == SizeClass::Medium ? largest / 4 : largest, situation.page));
}

// A handle fits its gap, unless that would make it tiny beside what the pool holds. A resizable block's go by how far
// into it they lie, so that at any length it keeps little more than that length.
Bytes handleSize(SizeClass sizeClass, Bytes gap, Bytes hole, Bytes offset, const Situation& situation) {
  const bool resizable = sizeClass == SizeClass::Resizable;
  const Bytes share = std::min(situation.held / (sizeClass == SizeClass::Medium ? 16 : 48), situation.maxCached);
  const Bytes wanted = std::max(gap, resizable ? offset / 64 : roundUp(share, situation.page));
  const Bytes most =
      std::min({largestHandle(sizeClass, situation), situation.room, hole, resizable ? offset / 8 : hole});
  return std::max(situation.page, roundDown(std::min(wanted, most), situation.page));
}

}  // namespace cuda_allocator::policy
