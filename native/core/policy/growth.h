// How large a segment, a range or a handle is, and where new handles go.
#pragma once

#include "core/blocks/layout.h"
#include "core/memory/ranges.h"
#include "core/policy/situation.h"

namespace cuda_allocator::policy {

Bytes segmentSize(SizeClass sizeClass, Bytes size, Bytes multiple, const Situation& situation);

// The idle bytes to give back before a new segment of `size` is taken.
Bytes toReleaseBeforeSegment(Bytes size, const Situation& situation);

// For a request of `size` that fits in none of the ranges so far, in a pool that has `reserved` bytes of memory.
Bytes rangeSize(Bytes size, Bytes reserved, Bytes limit, Bytes page);

// A run of free blocks and holes that would hold a request once its holes were mapped.
struct Span {
  Block* first = nullptr;
  Address begin = 0;
  Address end = 0;
  Bytes unmapped = 0;
};

// A run of the lane's blocks and clean ones that holds a request as it is, or nothing.
Span findJoinedFit(const Layout& layout, const Lane& lane, SizeClass sizeClass, Bytes size);
// The span that needs the fewest new bytes. `first` is null if the ranges are full.
Span findSpan(const Layout& layout, const Lane& lane, SizeClass sizeClass, Bytes size, Bytes page);

// A place for up to `size` bytes of new handles, which are to be stitched.
Span findHole(const Layout& layout, SizeClass sizeClass, Bytes size, Bytes page);

Bytes resizableRangeSize(Bytes maxSize, Bytes page);
// For a resizable block: the `size` bytes after it, unless something is in the way; and a place for a new one.
Span findSpanAfter(const Block& live, const Lane& lane, Bytes size, Bytes page);
Span findVacantRange(const Layout& layout, const Ranges& ranges, const Lane& lane, Bytes size, Bytes maxSize,
                     Bytes page);

Bytes largestHandle(SizeClass sizeClass, const Situation& situation);
// The size of the next handle for a gap. It may run past the gap, but not past the `hole` that the gap begins.
// A resizable block has `offset` bytes before the gap.
Bytes handleSize(SizeClass sizeClass, Bytes gap, Bytes hole, Bytes offset, const Situation& situation);

}  // namespace cuda_allocator::policy
