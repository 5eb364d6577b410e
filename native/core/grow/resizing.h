// Changes the length of a live block in place. Growth that needs new memory is a miss, which ends in extendOverNext().
#pragma once

#include "core/state/pool_state.h"

namespace cuda_allocator {

// A resizable block is never empty, so that it keeps its address.
inline Bytes sizeForLength(Bytes length) { return std::max(kAlignment, roundUp(length, kAlignment)); }

// Changes only what the block is said to hold.
void setLength(PoolState& state, Block& block, Bytes length) noexcept;
// Joins a live block with the claimed block after it.
void extendOverNext(PoolState& state, Block& block, Bytes length) noexcept;
// Returns false, and changes nothing, unless the memory after the block is cached in its lane.
bool extendFromCache(PoolState& state, Block& block, Bytes length);
// Frees the end of a block as any block is freed, so without waiting. Throws only std::bad_alloc, changing nothing.
void shrink(Guarded<PoolState>& guarded, Block& block, Bytes length);

// These concern the `size` bytes after a block: whether another thread has claimed any, sending other lanes' blocks
// there on their way to any lane, and the work that pending blocks there wait for.
bool anyClaimedAfter(const Block& block, Bytes size);
void freeAddressesAfter(PoolState& state, const Block& block, Bytes size);
std::vector<Fence> fencesAfter(const PoolState& state, const Block& block, Bytes size);

}  // namespace cuda_allocator
