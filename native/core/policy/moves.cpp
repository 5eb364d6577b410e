#include "core/policy/moves.h"

#include "core/policy/growth.h"

namespace cuda_allocator::policy {
namespace {

// `slack` is the share that the pool may hold beyond its demand before it spends the driver's time on holding less.
Bytes beyondDemand(Bytes unmapped, double slack, const Situation& situation) {
  const auto allowed = static_cast<Bytes>(static_cast<double>(situation.history.demand) * (1 + slack));
  return minusOrZero(situation.held + unmapped, allowed);
}

bool onlyJustFits(const Situation& situation) {
  return situation.history.demand > situation.capacity() - (situation.capacity() / 16);
}

}  // namespace

// Each move widens the slack, so a workload whose shapes never repeat settles at some size instead of moving for ever.
bool prefersMove(Bytes unmapped, const Situation& situation) {
  constexpr double kSlack = 0.05;
  constexpr double kWidening = 0.3;
  const History& history = situation.history;
  const double movesEach =
      static_cast<double>(history.voluntaryMoves) / static_cast<double>(history.handlesCreated + 1);
  return beyondDemand(unmapped, kSlack + (kWidening * movesEach), situation) > 0;
}

// Handles seldom suit another class, so memory changes class by going back to the driver. That has an allowance, as a
// workload that alternates between the classes would otherwise pay for it in every round.
Bytes toReleaseVoluntarily(Bytes unmapped, const Situation& situation) {
  constexpr double kSlack = 0.02;
  const History& history = situation.history;
  // Without room, the request would then have to wait for that release.
  if (history.voluntaryReleases >= history.demand / 2 || unmapped > situation.room) return 0;
  if (onlyJustFits(situation)) return 0;  // the pool can hold little beyond its demand in any case
  return std::min(unmapped, beyondDemand(unmapped, kSlack, situation));
}

// Handles that were cut for one run of a job fit the next run less well, and the waste grows from run to run. Where
// the job only just fits, that would end in failure, so the pool starts afresh when nearly everything has been freed.
// A pool that is short only because another has cache is in no such danger.
Bytes restartBelow(const Situation& situation) {
  const History& history = situation.history;
  return onlyJustFits(situation) && !history.sharesDevice ? history.demand / 256 : 0;
}

// The best handle fills much of the gap, runs little past it, and comes from a small free block, which is of least use.
// One that is far from the size of a new handle is not moved: it is cheaper, or strands less, to cut its memory anew.
IdleHandle findHandleToMove(const Backings& backings, const Lane& lane, const Gap& gap, const Situation& situation,
                            Search search) {
  constexpr double kCostOfOvershoot = 8;
  const Bytes fresh = largestNewHandle(gap.sizeClass, situation);
  const bool anySize = search == Search::AnySize;
  const Bytes least = anySize ? 0 : std::min(gap.size, fresh) / 4;
  const Bytes most = std::min({gap.hole, anySize ? gap.hole : 2 * fresh, largestHandle(gap.sizeClass, situation.page)});
  IdleHandle best;
  double bestScore = 0;
  const auto lookIn = [&](const FreeIndex& index) {
    unsigned blocks = 0;
    for (Block* block = index.largest(); block && block->size >= kSmallestPage; block = index.nextSmaller(block)) {
      if (blocks++ >= kCandidates && (best.within || search == Search::Quick)) break;
      auto [first, backing] = backings.within(block->address, block->end());
      for (unsigned handles = 0; backing != first && handles < kCandidates; handles++) {
        const Bytes size = (--backing)->second.size;
        if (!backing->second.handle || size < least || size > most) continue;
        const double overshoot = kCostOfOvershoot * static_cast<double>(minusOrZero(size, gap.size));
        const double score =
            (static_cast<double>(std::min(size, gap.size)) - overshoot) / static_cast<double>(block->size);
        if (best.within && score <= bestScore) continue;
        best = {block, &backing->second};
        bestScore = score;
      }
    }
  };
  lookIn(lane.index(gap.sizeClass));
  for (const SizeClass other : {SizeClass::Resizable, SizeClass::Large, SizeClass::Medium, SizeClass::Small}) {
    if (other != gap.sizeClass && !best.within) lookIn(lane.index(other));
  }
  return best;
}

}  // namespace cuda_allocator::policy
