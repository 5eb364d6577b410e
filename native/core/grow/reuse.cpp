#include "core/grow/reuse.h"

#include "core/grow/growth.h"
#include "core/policy/streams.h"
#include "core/release/eviction.h"
#include "core/release/other_streams.h"

namespace cuda_allocator {

// Only the piece that is needed leaves the clean lane, unless no other stream could want the rest.
Block* Reuse::takeFit() {
  const auto state = state_.lock();
  Layout& layout = state->layout;
  const auto& [lane, memory, sizeClass, bytes, extras] = request_;
  if (state->takesAllClean(lane)) layout.moveFree(layout.lanes[kCleanLane], lane);
  if (sizeClass == SizeClass::Resizable || state->refusing) return nullptr;  // no block but the right one will do
  if (Block* block = state->takeCached(lane, sizeClass, bytes, FreeIndex::kQuickProbes)) return block;
  if (Block* block = state->takeClean(lane, sizeClass, bytes, FreeIndex::kQuickProbes)) return block;
  const policy::Span span = policy::findJoinedFit(layout, lane, sizeClass, request_.size());
  if (!span.first) return nullptr;
  layout.nodes.ensure(3);
  return serveFromSpan(*state, request_, layout.claimSpan(span.first, span.begin, span.end), span.end);
}

Block* Reuse::fromGapsInWeights() {
  return state_.lock()->takeGapInWeights(request_.lane, request_.sizeClass, request_.bytes);
}

Block* Reuse::fromAnyFit() {
  const auto state = state_.lock();
  state->layout.moveFree(state->layout.lanes[kCleanLane], request_.lane);
  if (request_.sizeClass == SizeClass::Resizable) return nullptr;
  return state->takeCached(request_.lane, request_.sizeClass, request_.bytes, FreeIndex::kEveryBlock);
}

Block* Reuse::fromOtherClasses() {
  const auto state = state_.lock();
  for (const SizeClass other : {SizeClass::Small, SizeClass::Medium, SizeClass::Lasting, SizeClass::Large}) {
    if (!policy::usableBy(request_.sizeClass, true).has(other)) break;
    if (Block* block = state->takeCached(request_.lane, other, request_.bytes, FreeIndex::kEveryBlock)) return block;
  }
  return nullptr;
}

Block* Reuse::fromOwnAndClean() {
  Lane& lane = request_.lane;
  std::vector<Fence> work;
  if (const auto state = state_.lock();
      !state->takesAllClean(lane) && policy::givesUpOwnCache(state->layout.lanes, lane, request_.sizeClass))
    work = fencesOf(lane);
  if (!work.empty() && lane.stream->reached(work.front().ticket)) {
    {
      const auto state = state_.lock();
      const bool all = policy::hasManyStreams(state->layout.lanes);
      offerAll(*state, lane, all ? std::nullopt : std::optional(request_.sizeClass));
    }
    releaser_.poll(lane.stream.get());
  }
  if (lane.stream) adoptBehind({}, 0);
  return takeFit();
}

Block* Reuse::fromNewlyClean() {
  releaser_.poll(nullptr);
  return takeFit();
}

Block* Reuse::fromFinishedWork() {
  policy::StreamSearch search(request_.size());
  const Stream* first = nullptr;
  while (search.goesOn()) {
    const std::vector<Fence> next = state_.lock()->pending.nextEarliest(1);
    if (next.empty() || next.front().stream.get() == first) break;
    const Bytes gained = releaser_.poll(next.front().stream.get());
    const bool idle = next.front().stream->knownReached(next.front().ticket);
    if (!first && !idle) first = next.front().stream.get();
    search.noteAnswer(idle, gained);
    if (Block* block = gained > 0 ? takeFit() : nullptr) return block;
  }
  return nullptr;
}

// What a capture takes is lost to ordinary buffers, so it first uses what earlier captures have had, on any stream,
// and then only the piece that it needs of its own stream's ordinary cache.
Block* Reuse::fromGraphs() {
  Lane& lane = request_.lane;
  std::vector<std::pair<Lane*, Fence>> others;
  std::uint64_t frees = 0;
  {
    const auto state = state_.lock();
    frees = state->accounts.endedBlocks();
    for (const auto& [stream, other] : state->layout.lanes.forGraphs()) {
      if (other != &lane && other->hasFree()) others.emplace_back(other, fencesOf(*other).front());
    }
  }
  std::erase_if(others, [](const auto& other) { return !other.second.stream->reached(other.second.ticket); });
  const auto state = state_.lock();
  if (state->refusing) return nullptr;
  for (const auto& [other, fence] : others) {
    if (state->accounts.endedBlocks() == frees) state->layout.moveFree(*other, lane);  // a later free is past the fence
  }
  if (request_.sizeClass == SizeClass::Resizable) return nullptr;
  if (Block* block = state->takeCached(lane, request_.sizeClass, request_.bytes, FreeIndex::kEveryBlock)) return block;
  Lane* ordinary = state->layout.lanes.find(lane.stream.get());
  Block* block =
      ordinary ? state->takeCached(*ordinary, request_.sizeClass, request_.bytes, FreeIndex::kQuickProbes) : nullptr;
  if (block) moveToGraphLane(*state, *block);
  return block;
}

// Lanes with the request's class come first. The others' handles can still be stitched, or given back.
Block* Reuse::fromIdleStreams() {
  if (request_.sizeClass == SizeClass::Recycled) return nullptr;
  policy::StreamSearch search(request_.size());
  std::vector<const Stream*> busy;
  for (const std::optional<SizeClass> sizeClass : {std::optional(request_.sizeClass), std::optional<SizeClass>()}) {
    for (const Stream* firstPassed = nullptr; search.goesOn();) {
      const auto [fence, evenIfBusy] = nextOtherCache(sizeClass);
      Stream* stream = fence.stream.get();
      if (!stream || stream == firstPassed) break;
      const bool askedBefore = std::ranges::find(busy, stream) != busy.end();
      const bool idle = !askedBefore && stream->reached(fence.ticket);
      if (idle || (evenIfBusy && stream->isMarked(fence.ticket))) offerCacheOf(state_, *stream);
      if (!idle && !askedBefore) busy.push_back(stream);
      if (!idle && !firstPassed) firstPassed = stream;
      const Bytes gained = idle ? releaser_.poll(stream) : 0;
      search.noteAnswer(idle || askedBefore, gained);
      if (Block* block = gained > 0 ? takeFit() : nullptr) return block;
    }
  }
  return nullptr;
}

Reuse::OtherCache Reuse::nextOtherCache(std::optional<SizeClass> sizeClass) {
  const auto state = state_.lock();
  const Lane* other = state->layout.lanes.nextWithCache(sizeClass);
  if (other == &request_.lane) other = state->layout.lanes.nextWithCache(sizeClass);
  if (!other || other == &request_.lane) return {};
  if (other->stream->transient()) state->history.runsOverlap = true;
  return {fencesOf(*other).front(),
          policy::takesFromBusyStreams(request_.size(), state->accounts.held(), state->history)};
}

bool Reuse::followBusyStreams(unsigned round) {
  Lane& lane = request_.lane;
  if (!lane.stream) return false;
  const std::size_t entries = policy::busyStreamsToFollow(round);
  std::vector<Fence> fences;
  bool last = false;
  {
    const auto state = state_.lock();
    const PendingList::Entries& waiting = state->pending.waitingForReuse();
    for (int ownSeen = 0; waiting.size() < entries && !last;) {
      Lane* other = state->layout.lanes.nextWithCache(std::nullopt);
      if (other && other != &lane) offerAll(*state, *other);
      last = !other || (other == &lane && ++ownSeen == 2);
    }
    std::size_t left = entries;
    for (auto entry = waiting.begin(); entry != waiting.end() && left > 0; ++entry, left--) {
      for (const Fence& fence : entry->fences) keepLatest(fences, fence);
    }
  }
  std::erase_if(fences, [&](const Fence& fence) { return !lane.stream->follow(*fence.stream, fence.ticket); });
  adoptBehind(fences, entries);
  return !last;
}

// Takes the pending blocks that wait only for this lane's own stream, and those of the first `entries` that wait for
// nothing but `fences`, which that stream has been ordered behind.
void Reuse::adoptBehind(const std::vector<Fence>& fences, std::size_t entries) {
  Lane& lane = request_.lane;
  const auto covered = [&](const Fence& fence) {
    const auto followed = std::ranges::find(fences, fence.stream, &Fence::stream);
    return fence.stream == lane.stream || fence.stream->knownReached(fence.ticket) ||
           (followed != fences.end() && followed->ticket >= fence.ticket);
  };
  PendingList::Entries adopted;
  {
    const auto state = state_.lock();
    PendingList::Entries& waiting = state->pending.waitingForReuse();
    for (auto next = waiting.begin(); next != waiting.end() && entries > 0; entries--) {
      Pending& entry = *next++;
      if (!entry.graphLane && std::ranges::all_of(entry.fences, covered)) reuseIn(*state, lane, entry, adopted);
    }
    while (Pending* entry = state->pending.adoptableBy(lane.stream.get())) reuseIn(*state, lane, *entry, adopted);
    if (adopted.empty()) return;
    lane.lastFree = lane.stream->ticket();
    lane.stream->noteUnmarked(lane.lastFree);
  }
  if (lane.stream->foreign()) lane.stream->mark();
}

}  // namespace cuda_allocator
