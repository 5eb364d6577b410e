#include "core/memory/backings.h"

#include <algorithm>
#include <bit>

namespace cuda_allocator {

Backing* Backings::none() noexcept {
  static constinit Backing empty;
  return &empty;
}

Backings::Prepared Backings::prepare(Bytes size, std::shared_ptr<Handle> handle) {
  const unsigned bits = std::min<unsigned>(std::bit_width((bytes_ + size) >> kPageBits) + 1, kMostSlotBits);
  if (bits > 64 - slotShift_) {
    recent_ = std::vector(std::size_t{1} << bits, none());
    slotShift_ = 64 - bits;
  }
  return Map{{0, Backing{.size = size, .handle = std::move(handle)}}}.extract(0);
}

void Backings::add(Prepared prepared, Address address) noexcept {
  prepared.key() = prepared.mapped().address = address;
  bytes_ += prepared.mapped().size;
  byAddress_.insert(std::move(prepared));
}

void Backings::remove(Address address) noexcept {
  const auto found = byAddress_.find(address);
  Backing* backing = &found->second;
  const auto forget = [&](Backing*& recent) { recent = recent == backing ? none() : recent; };
  if (backing->size >> kPageBits > recent_.size()) {
    std::ranges::for_each(recent_, forget);
  } else {
    for (Address page = address >> kPageBits; page << kPageBits < backing->end(); page++) {
      forget(recent_[slotOf(page << kPageBits)]);
      forget(recent_[slotOf(page << kPageBits) ^ 1]);
    }
  }
  bytes_ -= backing->size;
  byAddress_.erase(found);
}

Backing& Backings::at(Address address) noexcept {
  const std::size_t slot = slotOf(address);
  if (recent_[slot]->contains(address)) return *recent_[slot];
  if (recent_[slot ^ 1]->contains(address)) return *recent_[slot ^ 1];
  if (recent_[slot] != none()) recent_[slot ^ 1] = recent_[slot];
  return *(recent_[slot] = &std::prev(byAddress_.upper_bound(address))->second);
}

// Returns the bytes of the backings inside a block, and of those at its ends for which `changes` is true.
template <class Changes>
Bytes Backings::visitEnds(const Block& block, Changes changes) noexcept {
  Backing& first = at(block.address);
  const Bytes bytes = first.size * changes(first);
  if (block.end() <= first.end()) return bytes;
  Backing& last = at(block.end() - 1);
  return bytes + (last.address - first.end()) + (last.size * changes(last));
}

void Backings::count(unsigned place) noexcept {
  Block& block = *uncounted_[place];
  removeUncounted(place);
  block.live.uncountedAt = kCounted;
  heldBytes_ += visitEnds(block, [](Backing& backing) { return backing.liveEnds++ == 0; });
}

// Goes round the list, so that the long-lived blocks all leave it in time.
void Backings::countSome() noexcept {
  constexpr unsigned kAtOnce = 16;
  for (unsigned i = 0; i < kAtOnce; i++) count(nextToCount_++ % (kMostUncounted - kAtOnce));
}

void Backings::subtract(const Block& block) noexcept {
  heldBytes_ -= visitEnds(block, [](Backing& backing) { return --backing.liveEnds == 0; });
}

Bytes Backings::heldBytes() noexcept {
  while (uncountedSize_ > 0) count(uncountedSize_ - 1);
  return heldBytes_;
}

std::pair<Backings::Map::const_iterator, Backings::Map::const_iterator> Backings::within(Address begin,
                                                                                         Address end) const {
  const auto first = byAddress_.lower_bound(begin);
  auto last = byAddress_.lower_bound(end);
  if (last != first && std::prev(last)->second.end() > end) --last;
  return {first, last};
}

}  // namespace cuda_allocator
