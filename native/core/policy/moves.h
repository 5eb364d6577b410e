// When an idle handle is moved instead of a new one being made, and which.
#pragma once

#include "core/blocks/lane.h"
#include "core/memory/backings.h"
#include "core/policy/situation.h"

namespace cuda_allocator::policy {

// Whether to move an idle handle although there is room for a new one.
bool prefersMove(Bytes unmapped, const Situation& situation);

struct IdleHandle {
  Block* within = nullptr;  // null if none was found
  const Backing* backing = nullptr;
};

// The idle handle to move into a gap, no larger than the `hole` that the gap begins.
IdleHandle findHandleToMove(const Backings& backings, const Lane& lane, Bytes gap, Bytes hole, bool thorough);

}  // namespace cuda_allocator::policy
