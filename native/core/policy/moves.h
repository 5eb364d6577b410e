// When an idle handle is moved instead of a new one being made, and which.
#pragma once

#include "core/blocks/lane.h"
#include "core/memory/backings.h"
#include "core/policy/situation.h"

namespace cuda_allocator::policy {

// Whether to move an idle handle although there is room for a new one.
bool prefersMove(Bytes unmapped, const Situation& situation);

// The idle bytes of other classes to give back, although there is room, before `unmapped` more are mapped.
Bytes toReleaseVoluntarily(Bytes unmapped, const Situation& situation);

// History::restartBelow, for a pool that has just had to move a handle.
Bytes restartBelow(const Situation& situation);

struct IdleHandle {
  Block* within = nullptr;  // null if none was found
  const Backing* backing = nullptr;
};

struct Gap {
  SizeClass sizeClass;
  Bytes size;
  Bytes hole;  // that the gap begins, and that a handle may run on into
};

enum class Search : std::uint8_t {
  Quick,
  Thorough,  // look at every free block
  AnySize,   // also take a handle of an ill-suited size, as cutting its memory anew would wait for the stream
};

// For a miss that is short of memory.
inline Search searchInShortage(bool streamIsBusy) { return streamIsBusy ? Search::AnySize : Search::Thorough; }

IdleHandle findHandleToMove(const Backings& backings, const Lane& lane, const Gap& gap, const Situation& situation,
                            Search search);

}  // namespace cuda_allocator::policy
