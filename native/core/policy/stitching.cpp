#include "core/policy/stitching.h"

#include "core/policy/growth.h"

namespace cuda_allocator::policy {
namespace {

// Free memory, cut at the edges of handles. Only a buffer's two ends can lie in handles that are partly in use.
struct Supply {
  std::vector<Extent> idle;  // whole handles, those of the largest gap first
  Extent front;              // the longest free tail of a handle
  Extent back;               // the longest free head
};

Supply supplyIn(const FreeMap& free, const Backings& backings) {
  Supply supply;
  for (const Extent& gap : free.gaps()) {
    const Backing& first = backings.containing(gap.address);
    const Backing& last = backings.containing(gap.end() - 1);
    const Address begin = first.address == gap.address ? gap.address : first.end();
    const Address end = last.end() == gap.end() ? gap.end() : last.address;
    if (!first.handle || begin > end) continue;
    if (begin < end) supply.idle.push_back({begin, end - begin});
    if (begin - gap.address > supply.front.size) supply.front = {gap.address, begin - gap.address};
    if (gap.end() - end > supply.back.size) supply.back = {end, gap.end() - end};
  }
  std::ranges::stable_sort(supply.idle, std::greater(), &Extent::size);
  return supply;
}

// Adds the idle handles that the run does not have, until it is long enough.
void addIdle(Run& run, const std::vector<Extent>& idle, const Backings& backings, Bytes size) {
  std::vector<Extent> had = run.homes;
  std::ranges::sort(had, {}, &Extent::address);
  for (const Extent& handles : idle) {
    for (auto [next, last] = backings.within(handles.address, handles.end()); next != last; ++next) {
      const Extent handle{next->first, next->second.size};
      if (run.size >= size) return;
      if (!partsWithin(had, handle).empty()) continue;
      run.homes.push_back(handle);
      run.size += handle.size;
    }
  }
}

}  // namespace

bool worthStitching(SizeClass sizeClass, Bytes unmapped, Bytes lacking, const Situation& situation) {
  const Bytes little = std::min(largestHandle(sizeClass, situation), situation.demand / 128);
  return unmapped > lacking + (lacking > 0 && unmapped <= situation.room ? little : 0);
}

Stitch planStitch(const FreeMap& free, const Backings& backings, Run begun, Bytes size, Bytes page) {
  const Supply supply = supplyIn(free, backings);
  const Bytes ends = minusOrZero(size, totalSize(supply.idle));
  if (ends > supply.front.size + supply.back.size)
    return {.lacking = roundUp(ends - supply.front.size - supply.back.size, page)};

  Stitch stitch{std::move(begun)};
  stitch.mapped = stitch.run.homes.size();
  const Bytes had = stitch.run.size;
  addIdle(stitch.run, supply.idle, backings, size);
  if (stitch.run.size >= size && (had == 0 || stitch.run.size - had < stitch.run.alias->rest->size)) return stitch;

  stitch = {};
  if (ends > 0 && supply.front.size > 0) stitch.run = {.size = supply.front.size, .homes = {supply.front}};
  addIdle(stitch.run, supply.idle, backings, size);
  if (stitch.run.size < size) stitch.run.homes.push_back(supply.back);
  return stitch;
}

}  // namespace cuda_allocator::policy
