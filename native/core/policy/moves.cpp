#include "core/policy/moves.h"

#include <cmath>

namespace cuda_allocator::policy {

// Moving keeps the pool within 4% of its demand. Moves are earned by growth, so a steady workload runs out of them
// and settles. They stop once the pool has a quarter of the device: a moved handle fits its new block less well than
// a new one would, and that waste decides whether a job fits.
bool prefersMove(Bytes unmapped, const Situation& situation) {
  constexpr std::uint64_t kMovesPerHandleCreated = 8;
  const auto& [demand, handlesCreated, voluntaryMoves] = situation.history;
  return situation.held + unmapped > demand + (demand / 25) &&
         voluntaryMoves < handlesCreated * kMovesPerHandleCreated && situation.held < situation.capacity() / 4;
}

// The best handle fills much of the gap, runs little past it, and leaves a small free block, which is of least use.
IdleHandle findHandleToMove(const Backings& backings, const Lane& lane, Bytes gap, Bytes hole, bool thorough) {
  IdleHandle best;
  double bestScore = 0;
  for (const SizeClass sizeClass : {SizeClass::Large, SizeClass::Small}) {
    const FreeIndex& index = lane.index(sizeClass);
    unsigned blocks = 0;
    for (Block* block = index.largest(); block && block->size >= kSmallestPage; block = index.nextSmaller(block)) {
      if (blocks++ >= kCandidates && (best.within || !thorough)) break;
      auto [first, backing] = backings.within(block->address, block->end());
      for (unsigned handles = 0; backing != first && handles < kCandidates; handles++) {
        const Bytes size = (--backing)->second.size;
        if (!backing->second.handle || size > hole) continue;
        const double fit = static_cast<double>(std::min(size, gap)) - static_cast<double>(minusOrZero(size, gap));
        const double score = fit / std::sqrt(static_cast<double>(block->size));
        if (best.within && score <= bestScore) continue;
        best = {block, &backing->second};
        bestScore = score;
      }
    }
    if (best.within) break;
  }
  return best;
}

}  // namespace cuda_allocator::policy
