#include "core/inspect.h"

#include <set>

#include "core/release/other_streams.h"

namespace cuda_allocator {
namespace {

void require(bool holds, const char* invariant) {
  if (!holds) throw std::logic_error(std::string("pool invariant broken: ") + invariant);
}

// Whether no backing has its addresses.
bool isHole(const Block& block) {
  return block.sizeClass == SizeClass::Alias || (block.lane == kHoleLane && block.state != BlockState::Live);
}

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
    if (block.sizeClass >= SizeClass::Stitched) return;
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
    if (block.state == BlockState::Live) {
      require(block.requested() <= block.size, "a live block holds its request");
      seen.liveBuffers++;
      seen.requestedBytes += block.requested();
      seen.allocatedBytes += block.size;
    }
    if (block.state == BlockState::Live ? block.sizeClass == SizeClass::Stitched : block.state != BlockState::Piece)
      return;
    for (Address address = block.address; address < block.end();) {
      const Backing& backing = state.backings.containing(address);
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

// Whether these addresses of an alias are the memory of `home`.
bool standsFor(const std::map<Address, const Block*>& mappings, Address address, Extent home) {
  auto next = mappings.upper_bound(address);
  if (next == mappings.begin()) return false;
  for (--next; next != mappings.end() && next->first <= address && address < next->second->end(); ++next) {
    const Block& mapping = *next->second;
    if (mapping.home + (address - mapping.address) != home.address) return false;
    if (mapping.end() - address >= home.size) return true;
    home = {mapping.home + mapping.size, home.size - (mapping.end() - address)};
    address = mapping.end();
  }
  return false;
}

// A stitched block's addresses stand for its pieces and nothing else. As blocks tile their homes, no two live buffers
// then share a byte.
void validateAliases(const PoolState& state) {
  std::map<Address, const Block*> mappings;
  std::map<const Alias*, std::size_t> mappingsIn;
  for (const auto& [address, backing] : state.backings.all()) {
    if (!backing.handle) continue;
    require(backing.handle->references > backing.handle->aliases.size(), "an alias keeps its handles");
    for (const auto& [alias, block, mapped] : backing.handle->aliases) {
      require(block->state == BlockState::Mapping && block->home == address && block->size == backing.size,
              "an alias maps whole handles");
      mappingsIn[alias]++;
      // A handle is unmapped while it is being replaced, and while it is off the device.
      if (mapped || backing.handle.get() == state.handleInUse || backing.handle->displaced)
        mappings.emplace(block->address, block);
    }
  }
  std::map<const Alias*, std::size_t> buffersIn;
  std::set<const Block*> pieces;
  std::size_t blocksThatArePieces = 0;
  state.layout.nodes.forEachInUse([&](const Block& block) {
    blocksThatArePieces += block.state == BlockState::Piece ? 1 : 0;
    if (block.sizeClass != SizeClass::Stitched) return;
    buffersIn[block.uses->alias]++;
    Address address = block.address;
    for (const Block* piece = block.uses->pieces; piece; address += piece->size, piece = piece->nextFree) {
      require(piece->state == BlockState::Piece && pieces.insert(piece).second, "a piece is one buffer's");
      require(standsFor(mappings, address, {piece->address, piece->size}), "a stitched block is mapped to its pieces");
    }
    require(address == block.end(), "pieces add up to their block");
  });
  require(pieces.size() == blocksThatArePieces, "every piece has a buffer");

  std::size_t total = 0;
  for (const Alias& alias : state.aliases.byLastUse) {
    require(alias.mappings == mappingsIn[&alias], "an alias counts its mappings");
    require(alias.buffers == buffersIn[&alias] + (alias.growing ? 1 : 0), "an alias counts its buffers");
    for (const auto& [address, home] : alias.stretches)
      require(standsFor(mappings, address, home), "an alias offers only what it has mapped");
    total += alias.mappings;
  }
  require(total == state.aliases.mappings, "the pool counts its aliases' mappings");
}

// Every block can be reached: by its holder, through its lane's index, an alias, or the pending list.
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
  reachable += state.aliases.mappings + state.aliases.byLastUse.size();
  state.layout.nodes.forEachInUse([&](const Block& block) {
    reachable += block.state == BlockState::Claimed || block.state == BlockState::Piece ? 1 : 0;
  });
  require(reachable == state.layout.nodes.inUse(), "no block is lost");
}

}  // namespace

void validate(PoolState& state) {
  validateBlocks(state);
  validateLiveCounts(state);
  validateReservedCounts(state);
  validateAliases(state);
  validateLanes(state);
}

std::vector<BlockView> listBlocks(Guarded<PoolState>& guarded) {
  std::vector<BlockView> views;
  std::vector<std::shared_ptr<Stream>> streams;
  {
    const auto state = guarded.lock();
    const auto show = [&](const Block& home, const Block& block, Bytes requested) {
      const BlockState shown = block.state == BlockState::Claimed ? BlockState::Free : block.state;
      views.push_back({home.address, home.size, requested, shown, home.sizeClass, !home.before || isHole(*home.before),
                       state->ranges.contains(home.address), kDefaultStream, &home == &block ? 0 : block.address,
                       shown == BlockState::Live && block.uses ? block.uses->maxBytes : 0});
      streams.push_back(shown == BlockState::Pending ? nullptr : state->layout.lanes[block.lane].stream);
    };
    state->layout.nodes.forEachInUse([&](const Block& block) {
      if (isHole(block) || block.size == 0 || block.state == BlockState::Piece) return;
      Bytes left = block.state == BlockState::Live ? block.requested() : 0;
      if (block.sizeClass != SizeClass::Stitched) return show(block, block, left);
      for (const Block* piece = block.uses->pieces; piece;
           left = minusOrZero(left, piece->size), piece = piece->nextFree)
        show(*piece, block, std::min(left, piece->size));
    });
  }
  for (std::size_t i = 0; i < views.size(); i++) {
    if (streams[i]) views[i].stream = streams[i]->handle().value_or(kDefaultStream);
  }
  std::ranges::sort(views, {}, &BlockView::address);
  return views;
}

}  // namespace cuda_allocator
