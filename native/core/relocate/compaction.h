// Replaces each partly idle handle with smaller ones under the same addresses.
#pragma once

#include "core/relocate/relocation.h"

namespace cuda_allocator {

// Says whether a live block is the caller's, who vouches that no thread uses or frees it during the call.
// It runs under the pool's lock.
using Owns = std::function<bool(const Block&)>;

// What compactHandles() would give back now.
Bytes compactableBytes(PoolState& state, const Owns& owns);

// Cuts the handles of a sleeping pool down to the pages that live blocks touch. It calls no driver.
void shrinkAbsentHandles(Relocation& relocation);

// Leaves alone every handle that another's block touches. Returns the bytes given back.
Bytes compactHandles(Relocation& relocation, const Owns& owns);

}  // namespace cuda_allocator
