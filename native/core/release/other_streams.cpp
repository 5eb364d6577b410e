#include "core/release/other_streams.h"

#include "core/release/eviction.h"

namespace cuda_allocator {
namespace {

const std::shared_ptr<Stream>& streamOrderedOn(const PoolState& state, const Block& block) {
  return block.uses && block.uses->orderedOn ? block.uses->orderedOn : state.layout.lanes[block.lane].stream;
}

// Whether a stream is known to be alive during a free.
bool mayTouch(const Stream& stream, bool allocatedOn, FreeCause cause) {
  return !stream.foreign() || cause == FreeCause::Explicit || cause == FreeCause::Shrunk ||
         (cause == FreeCause::Unvouched && !allocatedOn);
}

// Fences that have been reached move to `ended`, as they may hold a stream's last reference.
void noteLastUse(Alias& alias, const Lane& lane, const std::vector<Fence>& fences, std::vector<Fence>& ended) {
  std::vector<Fence>& uses = alias.lastUses;
  for (const Fence& fence : fences) keepLatest(uses, fence);
  keepLatest(uses, {lane.stream, lane.stream->ticket()});
  for (std::size_t i = uses.size(); i-- > 0;) {
    if (!uses[i].stream->knownReached(uses[i].ticket)) continue;
    ended.push_back(uses[i]);
    uses.erase(uses.begin() + static_cast<std::ptrdiff_t>(i));
  }
}

// Returns the chain of blocks that have a freed block's memory.
Block* memoryOf(PoolState& state, Block* block, const OtherUses* uses) noexcept {
  block->nextFree = nullptr;
  if (block->sizeClass != SizeClass::Stitched) return block;
  for (const Block* piece = uses->pieces; piece; piece = piece->nextFree) state.backings.letGo(*piece);
  uses->alias->buffers--;
  state.layout.nodes.push(block);
  return uses->pieces;
}

}  // namespace

bool usedByCapture(Guarded<PoolState>& guarded, const Block& block, FreeCause cause) {
  const std::shared_ptr<Stream> own = guarded.lock()->layout.lanes[block.lane].stream;
  const auto captures = [&](Stream& stream) {
    return mayTouch(stream, &stream == own.get(), cause) ? stream.capturing() : Captures::instance().knownOn(stream);
  };
  const auto useCaptures = [&](const Fence& use) { return captures(*use.stream); };
  return captures(*own) || (block.uses && std::ranges::any_of(block.uses->fences, useCaptures));
}

void moveToGraphLane(PoolState& state, Block& block) {
  Lane& from = state.layout.lanes[block.lane];
  Lane& to = state.layout.lanes.findOrAdd(from.stream, true);
  from.liveBlocks--;
  to.liveBlocks++;
  block.lane = to.id;
}

void addUse(PoolState& state, Block& block, const std::shared_ptr<Stream>& stream, Ticket ticket) {
  const Lane& lane = state.layout.lanes[block.lane];
  const bool ownStream = stream == lane.stream || (stream->isDefault() && lane.id == kDefaultLane && lane.stream &&
                                                   &stream->device() == &lane.stream->device());
  if (ownStream || block.sizeClass == SizeClass::Empty) return;
  if (!block.uses) block.uses = new OtherUses();
  std::vector<Fence>& fences = block.uses->fences;
  const auto known = std::ranges::find(fences, stream, &Fence::stream);
  if (known == fences.end()) {
    fences.push_back({stream, ticket});
  } else if (known->ticket != 0) {
    known->ticket = ticket;
  } else {
    return;
  }
  if (ticket == 0) stream->addUser();
}

std::shared_ptr<Stream> currentStreamOf(Guarded<PoolState>& guarded, Block& block) {
  std::shared_ptr<Stream> own = streamOrderedOn(*guarded.lock(), block);
  if (!own || !own->closed()) return own;
  std::shared_ptr<Stream> fallback = guarded.lock()->layout.lanes[kDefaultLane].stream;
  const Ticket last = own->ticket();
  own->waitForDevice(last, false);
  if (!fallback->follow(*own, last)) throw captureError();
  addUse(*guarded.lock(), block, fallback, 0);
  return fallback;
}

void freeBehindFences(Guarded<PoolState>& guarded, Block* block, FreeCause cause) {
  // These outlive the lock, as they may hold a stream's last reference.
  std::vector<Fence> toMark;
  std::vector<Fence> fences;
  std::vector<Fence> ended;
  std::unique_ptr<OtherUses> uses;
  const Stream* allocatedOn = nullptr;
  {
    const auto state = guarded.lock();
    Lane& lane = state->layout.lanes[block->lane];
    allocatedOn = lane.stream.get();
    const auto addFence = [&](const std::shared_ptr<Stream>& stream, Ticket ticket) {
      if (ticket == 0) fences.push_back(toMark.emplace_back(Fence{stream, stream->ticket()}));
      if (ticket != 0 && !stream->knownReached(ticket)) fences.push_back({stream, ticket});
    };
    if (block->uses) {
      for (const Fence& use : block->uses->fences) addFence(use.stream, use.ticket);
    }
    const bool empty = block->sizeClass == SizeClass::Empty;
    const bool recycled = block->sizeClass == SizeClass::Recycled;
    const bool foreign = lane.stream && lane.stream->foreign();
    const Stream* current = streamOrderedOn(*state, *block).get();
    if (!empty && current && current->closed()) addFence(state->layout.lanes[kDefaultLane].stream, 0);
    const bool waits = !fences.empty() || recycled;
    if (!empty && lane.stream && (waits || foreign)) addFence(lane.stream, 0);
    std::optional<PendingList::Prepared> entry;
    if (waits) entry.emplace(fences);
    if (block->sizeClass == SizeClass::Stitched) noteLastUse(*block->uses->alias, lane, fences, ended);

    // Nothing below throws.
    for (const Fence& fence : toMark) fence.stream->noteUnmarked(fence.ticket);
    uses.reset(block->uses);
    for (std::size_t i = 0; uses && i < uses->fences.size(); i++) {
      if (uses->fences[i].ticket == 0) uses->fences[i].stream->removeUser();
    }
    if (foreign) lane.stream->removeUser();
    state->endLife(lane, *block, cause);
    block = memoryOf(*state, block, uses.get());
    if (empty) {
      state->layout.nodes.push(block);
    } else if (recycled) {
      state->backings.remove(block->address);
      state->accounts.leaving(block->size);
      if (uses) (*entry)->custom = uses->custom;
      makePending(*state, *entry, Fate::Release, block);
    } else if (waits) {
      if (lane.forGraphs) (*entry)->graphLane = &lane;
      makePending(*state, *entry, Fate::Reuse, block);
    } else {
      if (foreign) lane.lastFree = toMark.back().ticket;
      while (Block* part = block) {
        const Bytes size = part->size;
        block = part->nextFree;
        trimAfter(*state, state->layout.makeFree(lane, part), size);
      }
    }
  }
  if (uses && uses->custom) uses->custom->blockFreed();
  for (const Fence& fence : toMark) {
    if (mayTouch(*fence.stream, fence.stream.get() == allocatedOn, cause)) fence.stream->mark();
  }
}

}  // namespace cuda_allocator
