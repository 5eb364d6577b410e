#include "core/inspect.h"

#include <set>

#include "core/release/other_streams.h"

namespace cuda_allocator {
namespace {

void require(bool holds, const char* invariant) {
  if (!holds) throw std::logic_error(std::string("pool invariant broken: ") + invariant);
}

bool isHole(const Block& block) { return block.lane == kHoleLane && block.state != BlockState::Live; }

void validateNeighbours(const Block& block) {
  require(block.size > 0 && block.size % kAlignment == 0 && block.address % kAlignment == 0, "blocks are aligned");
  require(!block.before || block.before->after == &block, "neighbours point at each other");
  const Block* after = block.after;
  if (!after) return;
  require(after->before == &block && after->address == block.end(), "neighbours touch");
  require(after->sizeClass == block.sizeClass, "size classes are kept apart");
  require(block.sizeClass <= SizeClass::Large, "whole blocks are never split");
  require(block.state != BlockState::Free || !after->isFreeIn(block.lane), "free neighbours are merged");
}

// Blocks tile their segments and ranges, and memory stands behind exactly those that are not holes.
void validateBlocks(const PoolState& state) {
  const Backings::Map& backings = state.backings.all();
  Bytes mapped = 0;
  std::size_t ranges = 0;
  state.layout.nodes.forEachInUse([&](const Block& block) {
    require(block.state != BlockState::Claimed || state.misses > 0, "only a miss keeps blocks claimed");
    if (block.sizeClass == SizeClass::Empty) return;
    validateNeighbours(block);
    // The driver may already have given the address of a segment or range that is leaving to a new one.
    if (isHole(block) && block.state == BlockState::Pending && !block.before && !block.after) {
      ranges += state.ranges.all().contains(block.address) && !backings.contains(block.address) ? 1 : 0;
      return;
    }
    const auto next = backings.lower_bound(block.end());
    const Address backedTo = next == backings.begin() ? 0 : std::prev(next)->second.end();
    require(isHole(block) ? backedTo <= block.address : backedTo >= block.end(), "memory is behind all but the holes");
    mapped += isHole(block) ? 0 : block.size;
    if (const auto range = state.ranges.all().find(block.address); range != state.ranges.all().end()) {
      const Block* last = &block;
      while (last->after) last = last->after;
      require(!block.before && last->end() == range->first + range->second, "blocks tile their range");
      ranges++;
    }
  });
  require(ranges >= state.ranges.all().size(), "every range has blocks");

  Address previousEnd = 0;
  for (const auto& [address, backing] : backings) {
    require(address >= previousEnd, "backings do not overlap");
    previousEnd = backing.end();
    mapped -= backing.size;
  }
  require(mapped == 0, "blocks cover the backings exactly");
}

void validateLiveCounts(PoolState& state) {
  Counters seen;
  Bytes unreleasable = 0;
  std::set<Address> touched;
  state.layout.nodes.forEachInUse([&](const Block& block) {
    if (block.state != BlockState::Live) return;
    require(block.requested() <= block.size, "a live block holds its request");
    seen.liveBuffers++;
    seen.requestedBytes += block.requested();
    seen.allocatedBytes += block.size;
    for (Address address = block.address; address < block.end();) {
      const Backing& backing = std::prev(state.backings.all().upper_bound(address))->second;
      unreleasable += touched.insert(backing.address).second ? backing.size : 0;
      address = backing.end();
    }
  });
  const Accounts& accounts = state.accounts;
  require(seen.liveBuffers == accounts.liveBlocks(), "liveBuffers counts the live blocks");
  require(seen.requestedBytes == accounts.requestedBytes(), "requestedBytes is the sum of the requests");
  require(seen.allocatedBytes == accounts.count().allocatedBytes, "allocatedBytes is the sum of the live blocks");
  require(unreleasable == state.backings.heldBytes(), "releasableBytes leaves out what live blocks touch");
}

void validateReservedCounts(const PoolState& state) {
  Bytes backed = 0;
  std::set<const Handle*> counted;
  for (const auto& [address, backing] : state.backings.all()) {
    backed += backing.size;
    if (backing.handle) counted.insert(backing.handle.get());
  }
  Bytes forReuse = 0;
  Bytes leaving = 0;
  state.pending.forEach([&](const Pending& entry) {
    for (const Block* block = entry.blocks; block; block = block->nextFree) {
      require(block->state == BlockState::Pending, "the pending list holds pending blocks");
      if (entry.fate == Fate::Reuse) {
        forReuse += block->size;
      } else if (entry.handle ? counted.insert(entry.handle.get()).second : entry.mapped && !entry.isRange) {
        leaving += block->size;
      }
    }
  });
  const Accounts& accounts = state.accounts;
  require(leaving == accounts.leavingBytes() + accounts.blockedBytes(), "what is bound for the driver is counted");
  require(forReuse + leaving == accounts.count().pendingBytes, "pendingBytes is the sum of the pending blocks");
  require(backed + leaving == accounts.count().reservedBytes, "reservedBytes is the sum of the backings");
  require(accounts.askedOfDriver() == 0 || state.misses > 0, "only a miss sets part of the limit aside");
}

// Every block can be reached: by its holder, through its lane's index, or through the pending list.
void validateLanes(const PoolState& state) {
  std::size_t reachable = 0;
  state.layout.lanes.forEach([&](const Lane& lane) {
    reachable += lane.liveBlocks;
    for (const FreeIndex& index : lane.free) {
      for (const Block* block = index.largest(); block; block = index.nextSmaller(block)) {
        require(block->isFreeIn(lane.id) && &lane.index(block->sizeClass) == &index, "a free block is in its index");
        require(index.listsInRightBin(block), "a free block is in its own bin");
        require(!block->nextFree || block->nextFree->previousFree == block, "a bin's links agree");
        reachable++;
      }
    }
  });
  state.pending.forEach([&](const Pending& entry) {
    for (const Block* block = entry.blocks; block; block = block->nextFree) reachable++;
  });
  state.layout.nodes.forEachInUse([&](const Block& block) { reachable += block.state == BlockState::Claimed ? 1 : 0; });
  require(reachable == state.layout.nodes.inUse(), "no block is lost");
}

}  // namespace

void validate(PoolState& state) {
  validateBlocks(state);
  validateLiveCounts(state);
  validateReservedCounts(state);
  validateLanes(state);
}

std::vector<BlockView> listBlocks(Guarded<PoolState>& guarded) {
  std::vector<BlockView> views;
  std::vector<std::shared_ptr<Stream>> streams;
  {
    const auto state = guarded.lock();
    state->layout.nodes.forEachInUse([&](const Block& block) {
      if (isHole(block) || block.size == 0) return;
      const BlockState shown = block.state == BlockState::Claimed ? BlockState::Free : block.state;
      views.push_back({block.address, block.size, shown == BlockState::Live ? block.requested() : 0, shown,
                       block.sizeClass, !block.before || isHole(*block.before), state->ranges.contains(block.address),
                       kDefaultStream, shown == BlockState::Live && block.uses ? block.uses->maxBytes : 0});
      streams.push_back(shown == BlockState::Pending ? nullptr : state->layout.lanes[block.lane].stream);
    });
  }
  for (std::size_t i = 0; i < views.size(); i++) {
    if (streams[i]) views[i].stream = streams[i]->handle().value_or(kDefaultStream);
  }
  std::ranges::sort(views, {}, &BlockView::address);
  return views;
}

}  // namespace cuda_allocator
