// What stands behind each address of a pool, and which of it live blocks hold.
#pragma once

#include <array>
#include <map>

#include "core/blocks/block.h"
#include "core/memory/displacement.h"

namespace cuda_allocator {

struct Alias;

struct AliasMapping {
  Alias* alias;
  Block* block;
  bool mapped;
};

// Physical memory under virtual memory. It stays at its backing's address, its home, until it is released.
struct Handle {
  MemoryHandle id = 0;
  // Its backing, its aliases, and each address that it is still to be unmapped from. Whoever ends the last one releases
  // the handle.
  unsigned references = 0;
  std::vector<AliasMapping> aliases;
  std::unique_ptr<Displacement> displaced;

  bool isBeingUnmapped() const { return references > 1 + aliases.size(); }
};

// The unit in which memory goes back to the driver: a mapped handle, or a segment if `handle` is null.
struct Backing {
  Address address = 0;
  Bytes size = 0;
  std::uint64_t liveEnds = 0;  // live blocks that begin or end in it
  std::shared_ptr<Handle> handle;

  Address end() const { return address + size; }
  bool contains(Address inner) const { return inner - address < size; }
};

class Backings {
 public:
  using Map = std::map<Address, Backing>;
  // A backing with its host memory allocated, so that adding it cannot fail once the driver has granted it.
  using Prepared = Map::node_type;

  Prepared prepare(Bytes size, std::shared_ptr<Handle> handle);
  void add(Prepared prepared, Address address) noexcept;
  void remove(Address address) noexcept;

  const Map& all() const { return byAddress_; }
  const Backing& containing(Address address) const { return std::prev(byAddress_.upper_bound(address))->second; }
  // The backings that lie wholly within [begin, end).
  std::pair<Map::const_iterator, Map::const_iterator> within(Address begin, Address end) const;

  // Notes a block that has become live. Finding its backings would add a fifth to a hit, and most blocks are freed
  // before anybody asks, so a bounded number are left uncounted until heldBytes() is called.
  // Returns the block's `uncountedAt`.
  CUDA_ALLOCATOR_INLINE unsigned hold(Block& block) noexcept {
    if (uncountedSize_ == kMostUncounted) [[unlikely]]
      countSome();
    uncounted_[uncountedSize_] = &block;
    return uncountedSize_++;
  }
  CUDA_ALLOCATOR_INLINE void letGo(const Block& block) noexcept {
    if (block.live.uncountedAt == kCounted) return subtract(block);
    removeUncounted(block.live.uncountedAt);
  }
  // The bytes of the backings that live blocks touch.
  Bytes heldBytes() noexcept;

 private:
  static constexpr unsigned kPageBits = 21;
  static constexpr unsigned kFewestSlotBits = 6;
  static constexpr unsigned kMostSlotBits = 16;
  static constexpr unsigned kMostUncounted = 1024;
  static constexpr unsigned kCounted = kMostUncounted;

  CUDA_ALLOCATOR_INLINE void removeUncounted(unsigned place) noexcept {
    if (place != --uncountedSize_) (uncounted_[place] = uncounted_[uncountedSize_])->live.uncountedAt = place;
  }
  void count(unsigned place) noexcept;
  void countSome() noexcept;
  void subtract(const Block& block) noexcept;
  template <class Changes>
  Bytes visitEnds(const Block& block, Changes changes) noexcept;
  std::size_t slotOf(Address address) const { return ((address >> kPageBits) * 0x9e3779b97f4a7c15U) >> slotShift_; }
  Backing& at(Address address) noexcept;
  static Backing* none() noexcept;

  unsigned uncountedSize_ = 0;
  unsigned nextToCount_ = 0;
  Bytes heldBytes_ = 0;
  // Spares most searches of the map: the latest backings found, in pairs of slots hashed by page.
  std::vector<Backing*> recent_ = std::vector(std::size_t{1} << kFewestSlotBits, none());
  unsigned slotShift_ = 64 - kFewestSlotBits;
  Map byAddress_;
  Bytes bytes_ = 0;
  std::array<Block*, kMostUncounted> uncounted_{};
};

}  // namespace cuda_allocator
