#include "core/grow/obtainable.h"

namespace cuda_allocator {
namespace {

bool isUnused(const Block* block) { return block && block->state != BlockState::Live; }

// What a request for `size` could use of the backings that the live blocks on either side of a run of unused blocks
// keep. `first` begins the run.
Bytes strandedInRun(const PoolState& state, const Block& first, Bytes size) {
  const Block* last = &first;
  while (isUnused(last->after)) last = last->after;
  if (last->end() - first.address < size) return 0;
  const auto backingAt = [&](Address address) { return std::prev(state.backings.all().upper_bound(address))->second; };
  const Bytes head = first.before ? backingAt(first.address - 1).end() - first.address : 0;
  const Bytes tail = last->after ? last->end() - backingAt(last->end()).address : 0;
  return std::min(size, head + tail);
}

}  // namespace

Bytes mostObtainable(PoolState& state, Bytes bytes, bool toItself, Bytes deviceRoom) {
  const Counters& count = state.accounts.count();
  if (bytes > minusOrZero(count.limitBytes, count.allocatedBytes)) return 0;
  const Bytes kept = count.reservedBytes - state.releasable();
  const Bytes fresh =
      roundDown(minusOrZero(std::min(count.limitBytes, deviceRoom), kept), state.traits.segmentMultiple);
  const Bytes withAllIdle = fresh + kept - count.allocatedBytes;
  if (toItself || fresh >= bytes || withAllIdle < bytes) return fresh;
  if (state.retaining) return withAllIdle;  // it keeps even the backings that no live block touches

  const SizeClass wanted = policy::classify(bytes, state.thresholds);
  Bytes stranded = 0;
  const auto consider = [&](const Block& block) {
    if (!isUnused(block.before) && policy::canServe(block.sizeClass, wanted, state.virtualMemory))
      stranded = std::max(stranded, strandedInRun(state, block, roundUp(bytes, kAlignment)));
  };
  state.layout.lanes.forEach([&](const Lane& lane) {
    for (const FreeIndex& index : lane.free) {
      for (const Block* block = index.largest(); block; block = index.nextSmaller(block)) consider(*block);
    }
  });
  state.pending.forEach([&](const Pending& entry) {
    for (const Block* block = entry.blocks; block; block = block->nextFree) consider(*block);
  });
  return fresh + stranded;
}

}  // namespace cuda_allocator
