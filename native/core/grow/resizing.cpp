#include "core/grow/resizing.h"

#include "core/release/eviction.h"
#include "core/release/other_streams.h"

namespace cuda_allocator {
namespace {

void storeLength(Block& block, Bytes length) {
  block.live.requestedLow = static_cast<std::uint32_t>(length);
  block.live.requestedHigh = static_cast<std::uint16_t>(length >> 32);
}

// Calls `visit` for each count of users that a live block adds to a stream.
template <class Visit>
void forEachUser(const Lane& lane, const Block& block, Visit visit) {
  if (lane.stream->foreign()) visit(*lane.stream);
  for (const Fence& use : block.uses->fences) {
    if (use.ticket == 0) visit(*use.stream);
  }
}

// Makes the end of a live block a live block of its own, used on the same streams.
Block* splitLive(PoolState& state, Block& block, Bytes size) {
  auto uses = std::make_unique<OtherUses>(*block.uses);
  state.layout.nodes.ensure(1);
  state.backings.letGo(block);
  Block* end = state.layout.splitOff(&block, size);
  block.live.uncountedAt = state.backings.hold(block);
  end->live.uncountedAt = state.backings.hold(*end);
  storeLength(*end, 0);
  end->uses = uses.release();
  Lane& lane = state.layout.lanes[block.lane];
  lane.liveBlocks++;
  state.accounts.splitLive();
  forEachUser(lane, *end, [](Stream& stream) { stream.addUser(); });
  return end;
}

void undoSplit(PoolState& state, Block& block) noexcept {
  const Block& end = *block.after;
  Lane& lane = state.layout.lanes[block.lane];
  forEachUser(lane, end, [](Stream& stream) { stream.removeUser(); });
  state.accounts.joinedLive();
  lane.liveBlocks--;
  delete end.uses;  // `block` has the same streams, so none ends here
  state.backings.letGo(end);
  state.backings.letGo(block);
  state.layout.absorbNext(&block);
  block.live.uncountedAt = state.backings.hold(block);
}

}  // namespace

void setLength(PoolState& state, Block& block, Bytes length) noexcept {
  const Bytes before = block.requested();
  storeLength(block, length);
  state.accounts.resized(before, block.size, block);
}

void extendOverNext(PoolState& state, Block& block, Bytes length) noexcept {
  const Bytes oldRequest = block.requested();
  const Bytes oldSize = block.size;
  state.backings.letGo(block);
  state.layout.absorbNext(&block);
  block.live.uncountedAt = state.backings.hold(block);
  storeLength(block, length);
  state.accounts.resized(oldRequest, oldSize, block);
}

bool extendFromCache(PoolState& state, Block& block, Bytes length) {
  const Bytes more = sizeForLength(length) - block.size;
  const bool usable = block.after->isFreeIn(block.lane) || block.after->isFreeIn(kCleanLane);
  if (state.refusing || !usable || block.after->size < more) return false;
  state.layout.nodes.ensure(1);
  state.layout.cutFront(state.layout.lanes[block.after->lane], block.after, more);
  extendOverNext(state, block, length);
  return true;
}

void shrink(Guarded<PoolState>& guarded, Block& block, Bytes length) {
  const Bytes before = block.requested();
  Block* end = nullptr;
  {
    const auto state = guarded.lock();
    end = splitLive(*state, block, sizeForLength(length));
    setLength(*state, block, length);
  }
  try {
    freeBehindFences(guarded, end, FreeCause::Shrunk);
  } catch (const std::bad_alloc&) {
    const auto state = guarded.lock();
    undoSplit(*state, block);
    setLength(*state, block, before);
    throw;
  }
}

bool anyClaimedAfter(const Block& block, Bytes size) {
  for (const Block* next = block.after; next && next->address < block.end() + size; next = next->after) {
    if (next->state == BlockState::Claimed) return true;
  }
  return false;
}

void freeAddressesAfter(PoolState& state, const Block& block, Bytes size) {
  for (Block* next = block.after; next && next->address < block.end() + size; next = next->after) {
    if (next->state == BlockState::Free && next->lane >= kDefaultLane && next->lane != block.lane)
      offer(state, state.layout.lanes[next->lane], next, next->size);
  }
}

std::vector<Fence> fencesAfter(const PoolState& state, const Block& block, Bytes size) {
  std::vector<Fence> fences;
  state.pending.forEach([&](const Pending& entry) {
    for (const Block* pending = entry.blocks; pending; pending = pending->nextFree) {
      if (pending->address - block.end() >= size) continue;
      for (std::size_t i = 0; i < entry.unreached; i++) keepLatest(fences, entry.fences[i]);
    }
  });
  return fences;
}

}  // namespace cuda_allocator
