#include "core/blocks/layout.h"

namespace cuda_allocator {

Block* Layout::claim(Block* free, Address begin, Address end) noexcept {
  FreeIndex& index = lanes[free->lane].index(free->sizeClass);
  index.remove(free);
  Block* claimed = free;
  if (begin > free->address) {
    claimed = splitOff(free, begin - free->address);
    index.insert(free);
  }
  if (Block* rest = splitOff(claimed, end - begin)) index.insert(rest);
  claimed->state = BlockState::Claimed;
  return claimed;
}

Block* Layout::claimSpan(Block* first, Address begin, Address end) noexcept {
  first = claim(first, begin, std::min(end, first->end()));
  for (Block* block = first; block->end() < end;)
    block = claim(block->after, block->end(), std::min(end, block->after->end()));
  return first;
}

Block* Layout::splitOff(Block* block, Bytes size) noexcept {
  if (size == block->size) return nullptr;
  Block* rest = nodes.pop();
  *rest = *block;
  rest->address += size;
  rest->size -= size;
  rest->before = block;
  if (rest->after) rest->after->before = rest;
  block->size = size;
  block->after = rest;
  return rest;
}

void Layout::absorbNext(Block* block) noexcept {
  block->size += block->after->size;
  unlink(block->after);
}

Block* Layout::addRegion(Address address, Bytes size, SizeClass sizeClass) noexcept {
  Block* block = nodes.pop();
  *block = Block{};
  block->address = address;
  block->size = size;
  block->state = BlockState::Claimed;
  block->sizeClass = sizeClass;
  return block;
}

void Layout::moveFree(Lane& from, Lane& to) noexcept {
  for (FreeIndex& index : from.free) {
    while (Block* block = index.largest()) {
      index.remove(block);
      makeFree(to, block);
    }
  }
}

void Layout::joinCleanToNeighbours() noexcept {
  const auto cached = [](const Block* block) {
    return block && block->lane >= kDefaultLane && block->isFreeIn(block->lane);
  };
  for (FreeIndex& clean : lanes[kCleanLane].free) {
    // Clean blocks are never neighbours, so moving one leaves the rest of the walk alone.
    for (Block *block = clean.largest(), *next = nullptr; block; block = next) {
      next = clean.nextSmaller(block);
      const Block* neighbour = cached(block->before) ? block->before : block->after;
      if (!cached(neighbour)) continue;
      clean.remove(block);
      makeFree(lanes[neighbour->lane], block);
    }
  }
}

}  // namespace cuda_allocator
