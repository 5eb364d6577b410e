// Ranges of addresses that stay reserved after their memory has gone, because a pointer into them may still be in use.
// Such a pointer then faults, and never reaches other data. Addresses are finite, so the oldest go back in the end.
#pragma once

#include "core/memory/extent.h"

namespace cuda_allocator {

// If it throws, the range is still the caller's.
void retireRange(const std::shared_ptr<Memory>& memory, Extent range);
// Gives them all back. Returns whether there were any.
bool releaseRetiredRanges();

}  // namespace cuda_allocator
