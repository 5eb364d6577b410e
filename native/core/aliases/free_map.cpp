#include "core/aliases/free_map.h"

namespace cuda_allocator {
namespace {

// An alias that has been added to can have a handle twice, but a run must not. This drops as much of the run's front
// as it takes for `next` to be new to it.
void dropWhatRepeats(Run& run, Extent next) {
  const auto overlaps = [&](const Extent& home) { return home.address < next.end() && next.address < home.end(); };
  const auto found = std::find_if(run.homes.rbegin(), run.homes.rend(), overlaps);
  if (found == run.homes.rend()) return;
  *found = {next.end(), minusOrZero(found->end(), next.end())};
  run.homes.erase(run.homes.begin(), found.base() - (found->size > 0 ? 1 : 0));
  const Bytes left = totalSize(run.homes);
  run.address += std::exchange(run.size, left) - left;
}

}  // namespace

FreeMap::FreeMap(const Layout& layout, const Lane& lane, SizeClasses classes, std::size_t most, bool withClean) {
  const auto usable = [&](const Block* block) {
    return block && (block->isFreeIn(lane.id) || (withClean && block->isFreeIn(kCleanLane)));
  };
  gaps_.reserve(32);
  for (const Lane* each : {&lane, &layout.lanes[kCleanLane]}) {
    for (std::size_t sizeClass = 0; sizeClass < kCachedClasses; sizeClass++) {
      if (!classes.has(static_cast<SizeClass>(sizeClass)) || (each != &lane && !withClean)) continue;
      const FreeIndex& index = each->free[sizeClass];
      Block* block = index.largest();
      for (std::size_t seen = 0; block && seen < most; seen++, block = index.nextSmaller(block)) {
        Block* first = block;
        const Block* last = block;
        while (usable(first->before)) first = first->before;
        while (usable(last->after)) last = last->after;
        gaps_.push_back({{first->address, last->end() - first->address}, first});
      }
    }
  }
  std::ranges::sort(gaps_, {}, &Gap::address);
  gaps_.erase(std::ranges::unique(gaps_, {}, &Gap::address).begin(), gaps_.end());
}

std::vector<FreeMap::Gap>::const_iterator FreeMap::firstEndingAfter(Address address) const {
  return std::ranges::upper_bound(gaps_, address, {}, &Extent::end);
}

// Leaves `run` as the first of its alias that has `size` bytes, or else as the last.
void FreeMap::scan(Run& run, Bytes size) const {
  for (const auto& [address, home] : run.alias->stretches) {
    for (auto gap = firstEndingAfter(home.address); gap != gaps_.end() && gap->address < home.end(); ++gap) {
      const Address begin = std::max(gap->address, home.address);
      const Extent part{begin, std::min(gap->end(), home.end()) - begin};
      if (const Address inAlias = address + (begin - home.address); inAlias != run.address + run.size) {
        run.address = inAlias;
        run.size = 0;
        run.homes.clear();
      }
      dropWhatRepeats(run, part);
      run.homes.push_back(part);
      if ((run.size += part.size) >= size) return;
    }
  }
}

Run FreeMap::findRun(Aliases& aliases, Bytes size, std::size_t most) const {
  Run best;
  Run run;
  Bytes leastBroken = ~Bytes{0};
  for (Alias& alias : aliases.byLastUse) {
    if (most-- == 0) break;
    run.alias = &alias;
    run.address = run.size = 0;
    scan(run, size);
    if (run.size >= size) {
      Bytes broken = 0;
      for (const Extent& home : run.homes) broken += firstEndingAfter(home.address)->size;
      if (broken < leastBroken) std::swap(best, run);
      leastBroken = std::min(leastBroken, broken);
    } else if (run.size > best.size && run.address + run.size == alias.rest->address && !alias.growing) {
      std::swap(best, run);
    }
  }
  return best;
}

Block* FreeMap::claim(Layout& layout, const std::vector<Extent>& homes, Bytes size) const noexcept {
  Block* chain = nullptr;
  Block** link = &chain;
  for (auto home = homes.begin(); size > 0; size -= std::min(size, home->size), ++home) {
    const Address end = home->address + std::min(size, home->size);
    Block* block = firstEndingAfter(home->address)->first;
    while (block->end() <= home->address) block = block->after;
    for (block = layout.claimSpan(block, home->address, end); block && block->address < end; block = block->after) {
      *link = block;
      link = &block->nextFree;
    }
  }
  *link = nullptr;
  return chain;
}

}  // namespace cuda_allocator
