// How hard a pool tries when memory is short.
#pragma once

#include <algorithm>

#include "backend/backend.h"

namespace cuda_allocator::policy {

// Other threads can take the room that a miss has made. It then makes room again, up to this many times.
inline constexpr unsigned kMostRetries = 12;
// Likewise for the addresses that a resizable block is to grow into, which are cheap to clear.
inline constexpr unsigned kMostClearings = 1000;
// Of putting back the memory that compact() or sleep() has taken from under live blocks.
inline constexpr int kRestoreAttempts = 6;

// What to ask of the other pools. After the first few tries it doubles, so that some is left when others take theirs.
inline Bytes wantedFromOtherPools(Bytes shortfall, unsigned tries) {
  return tries < 3 ? shortfall : shortfall << std::min(tries - 2, 10U);
}

}  // namespace cuda_allocator::policy
