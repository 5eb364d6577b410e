#include "core/state/pool_state.h"

namespace cuda_allocator {

Block* PoolState::takeCleanOnHit(Lane& lane, SizeClass sizeClass, Bytes bytes) {
  if (takesAllClean(lane) || policy::givesUpOwnCache(layout.lanes, lane, sizeClass)) return nullptr;
  return takeClean(lane, sizeClass, bytes, FreeIndex::kQuickProbes);
}

Block* PoolState::takeClean(Lane& lane, SizeClass sizeClass, Bytes bytes, unsigned probes) {
  const Bytes size = roundUp(bytes, kAlignment);
  Lane& clean = layout.lanes[kCleanLane];
  Block* fit = policy::findFit(clean, sizeClass, size, probes);
  if (!fit || refusing) return nullptr;
  layout.nodes.ensure(1);
  return makeLive(lane, layout.cutFront(clean, fit, size), bytes);
}

Block* PoolState::takeGapInWeights(Lane& lane, SizeClass sizeClass, Bytes bytes) {
  if (!policy::fillsGapsInWeights(sizeClass, accounts.held())) return nullptr;
  Block* own = takeCached(lane, SizeClass::Lasting, bytes, FreeIndex::kQuickProbes);
  return own ? own : takeClean(lane, SizeClass::Lasting, bytes, FreeIndex::kQuickProbes);
}

Devices usersOf(Guarded<PoolState>& guarded) {
  const auto state = guarded.lock();
  if (!state->memory) return {};
  Devices users = state->memory->peers();
  users.push_back(state->layout.lanes[kDefaultLane].stream->device().shared_from_this());
  return users;
}

}  // namespace cuda_allocator
