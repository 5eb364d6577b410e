// A block is a stretch of addresses in a pool, linked to its neighbours.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <vector>

#include "backend/backend.h"
#include "core/support/inline.h"

namespace cuda_allocator {

inline constexpr Bytes kAlignment = 256;
inline constexpr Bytes kLargestSize = Bytes{1} << 47;

// Blocks of different classes never share a segment or a range.
enum class SizeClass : std::uint8_t {
  Small,
  Resizable,  // at the start of a range of its own, into which it can grow
  Alias,      // the mappings and holes of an alias
  Lasting,    // known to live long, as a model's weights do; only under virtual memory
  Medium,     // only under virtual memory
  Large,
  Whole,     // reached splitThreshold: a segment of its own, cached unsplit
  Recycled,  // reached recycleThreshold, or is shared: a segment of its own, never cached
  Stitched,  // has addresses in an alias and no neighbours; its memory is its pieces'
  Empty,     // no bytes and a null address
};
inline constexpr std::size_t kCachedClasses = 7;

class SizeClasses {
 public:
  constexpr SizeClasses(std::initializer_list<SizeClass> classes) {
    for (const SizeClass each : classes) bits_ |= 1U << static_cast<unsigned>(each);
  }
  constexpr bool has(SizeClass sizeClass) const { return ((bits_ >> static_cast<unsigned>(sizeClass)) & 1U) != 0; }
  constexpr bool empty() const { return bits_ == 0; }

 private:
  unsigned bits_ = 0;
};

enum class BlockState : std::uint8_t {
  Spare,  // an unused node
  Live,
  Free,     // in its lane's index
  Pending,  // in the pool's pending list
  Claimed,  // set aside by a miss that is growing the pool
  Piece,    // the home of part of a live stitched block
  Mapping,  // addresses that an alias has for one handle, or for those to come
};

using LaneId = std::uint16_t;
struct OtherUses;

// Kept to 56 bytes, as there is one for every live buffer.
struct Block {
  Address address;
  Bytes size;
  LaneId lane;
  BlockState state;
  SizeClass sizeClass;
  std::uint32_t tag;  // for whoever holds a live block; the pool never reads it
  Block* before;      // null at the edge of a segment or range
  Block* after;
  union {
    Block* previousFree;
    Address home;  // of a mapping's handle
    // Not bit-fields: the holder reads the request while other threads change `uncountedAt`.
    struct {
      std::uint32_t requestedLow;
      std::uint16_t requestedHigh;
      std::uint16_t uncountedAt;  // for Backings
    } live;
  };
  union {
    Block* nextFree;  // also chains the blocks of one pending entry, or the pieces of a stitched block
    OtherUses* uses;  // while live: work on other streams that touches it, or null
  };

  Bytes requested() const { return (Bytes{live.requestedHigh} << 32) | live.requestedLow; }
  Address end() const { return address + size; }
  bool isFreeIn(LaneId id) const { return state == BlockState::Free && lane == id; }
};

// Pooled nodes, so that splitting and merging never touch the heap.
class BlockStore {
 public:
  // Makes `count` nodes available to pop(). Nothing else here throws, so call it before changing anything.
  void ensure(std::size_t count) {
    while (spareCount_ < count) [[unlikely]]
      addChunk();
  }
  Block* pop() noexcept {
    Block* block = spare_;
    spare_ = block->after;
    spareCount_--;
    return block;
  }
  void push(Block* block) noexcept {
    block->state = BlockState::Spare;
    block->after = spare_;
    spare_ = block;
    spareCount_++;
  }
  std::size_t inUse() const { return (chunks_.size() * kChunk) - spareCount_; }
  template <class Visit>
  void forEachInUse(Visit visit) const {
    for (const auto& chunk : chunks_) {
      for (std::size_t i = 0; i < kChunk; i++) {
        if (chunk[i].state != BlockState::Spare) visit(chunk[i]);
      }
    }
  }
  void shrinkIfEmpty() noexcept {
    if (inUse() == 0) *this = BlockStore();
  }

 private:
  static constexpr std::size_t kChunk = 256;

  void addChunk() {
    chunks_.push_back(std::make_unique<Block[]>(kChunk));
    for (std::size_t i = kChunk; i-- > 0;) push(&chunks_.back()[i]);
  }

  std::vector<std::unique_ptr<Block[]>> chunks_;
  Block* spare_ = nullptr;
  std::size_t spareCount_ = 0;
};

}  // namespace cuda_allocator
