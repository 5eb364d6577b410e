// The map of a pool's addresses: its blocks, and the lanes that the free ones are in.
// It splits and merges. It takes no lock, calls no driver and makes no choice.
#pragma once

#include "core/blocks/lanes.h"

namespace cuda_allocator {

class Layout {
 public:
  explicit Layout(std::shared_ptr<Stream> defaultStream) : lanes(std::move(defaultStream)) {}

  // Removes the first `size` bytes of a free block from its lane, and returns them. Needs one spare node.
  CUDA_ALLOCATOR_INLINE Block* cutFront(Lane& lane, Block* free, Bytes size) noexcept {
    FreeIndex& index = lane.index(free->sizeClass);
    if (free->size == size || free->sizeClass == SizeClass::Whole) {
      index.remove(free);
      return free;
    }
    Block* front = nodes.pop();
    front->address = free->address;
    front->size = size;
    front->before = free->before;
    front->after = free;
    front->lane = lane.id;
    front->sizeClass = free->sizeClass;
    if (front->before) front->before->after = front;
    free->before = front;
    free->address += size;
    index.resize(free, free->size - size);
    return front;
  }

  // Makes a block free in `lane`, and returns it merged with its free neighbours.
  CUDA_ALLOCATOR_INLINE Block* makeFree(Lane& lane, Block* block) noexcept {
    FreeIndex& index = lane.index(block->sizeClass);
    Block* before = block->before;
    Block* after = block->after;
    const bool joinsAfter = after && after->isFreeIn(lane.id);
    if (before && before->isFreeIn(lane.id)) {
      Bytes size = before->size + block->size;
      unlink(block);
      if (joinsAfter) {
        size += after->size;
        index.remove(after);
        unlink(after);
      }
      index.resize(before, size);
      return before;
    }
    if (joinsAfter) {
      after->address = block->address;
      index.resize(after, after->size + block->size);
      unlink(block);
      return after;
    }
    block->lane = lane.id;
    block->state = BlockState::Free;
    if (index.empty()) lanes.noteCache(lane.id, block->sizeClass);
    index.insert(block);
    return block;
  }

  // Cuts [begin, end) out of a free block and claims it. Needs two spare nodes.
  Block* claim(Block* free, Address begin, Address end) noexcept;
  // The same for a run of free blocks, of any lanes, that begins in `first`. Returns the first claimed block.
  Block* claimSpan(Block* first, Address begin, Address end) noexcept;
  // Shortens a claimed block to `size` and returns the rest, or null if there is none. Needs one spare node.
  Block* splitOff(Block* block, Bytes size) noexcept;
  // Joins a claimed block with the claimed block after it.
  void absorbNext(Block* block) noexcept;
  // A claimed block with no neighbours: a whole segment or range. Needs one spare node.
  Block* addRegion(Address address, Bytes size, SizeClass sizeClass) noexcept;

  void moveFree(Lane& from, Lane& to) noexcept;
  // Moves each clean block that lies next to a stream's free block into that stream's lane.
  void joinCleanToNeighbours() noexcept;

  BlockStore nodes;
  Lanes lanes;

 private:
  void unlink(Block* block) noexcept {
    if (block->before) block->before->after = block->after;
    if (block->after) block->after->before = block->before;
    nodes.push(block);
  }
};

}  // namespace cuda_allocator
