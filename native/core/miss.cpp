#include "core/miss.h"

#include <thread>

#include "core/eviction.h"
#include "core/other_streams.h"
#include "core/policy/miss_order.h"
#include "core/resizing.h"
#include "core/support/errors.h"

namespace cuda_allocator {
namespace {

using Fate = Pending::Fate;

// Over all pools, since those on one device compete for its memory.
std::atomic<std::uint64_t> missesBegun = 0;
std::atomic<unsigned> missesRunning = 0;

}  // namespace

Request Miss::begin(PoolState& state, Bytes bytes, const std::shared_ptr<Stream>& stream, const Extras& extras) {
  const bool resizable = extras.extends || (extras.maxBytes > 0 && state.virtualMemory);
  if (!resizable) bytes = std::max(bytes, extras.maxBytes);
  const Counters& count = state.accounts.count;
  if (state.closed) throw PoolClosed();
  if (state.refusing) throw asleepError();
  if (extras.custom && state.retaining)
    throw WrongState("A retaining allocator has no shareable buffers, as those go back to the driver once freed");
  if (bytes > minusOrZero(count.limitBytes, count.allocatedBytes)) throw OutOfMemory();
  Lanes& lanes = state.layout.lanes;
  Lane& lane = extras.extends ? lanes[extras.extends->lane] : lanes.findOrAdd(stream, extras.forGraph);
  lane.misses++;
  state.misses++;
  const SizeClass sizeClass = extras.custom ? SizeClass::Recycled : policy::classify(bytes, state.thresholds);
  return {lane, *state.memory, resizable ? SizeClass::Resizable : sizeClass, bytes, extras};
}

Miss::Miss(Guarded<PoolState>& state, Releaser& releaser, PoolOwner& owner, Bytes bytes,
           const std::shared_ptr<Stream>& stream, const Extras& extras)
    : state_(state), releaser_(releaser), owner_(owner), request_(begin(*state.lock(), bytes, stream, extras)) {
  const std::uint64_t begun = ++missesBegun;
  if (++missesRunning == 1) aloneSince_ = begun;
}

Miss::~Miss() {
  growth_.reset();
  --missesRunning;
  try {
    // Unmaps where handles have moved from, if the stream is done there.
    releaser_.poll(request_.lane.stream.get(), 0);
    releaser_.run(Fate::Undo);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the background does it
  }
  const auto state = state_.lock();
  request_.lane.misses--;
  state->misses--;
}

Miss::Outcome Miss::advance() {
  if (request_.sizeClass == SizeClass::Empty) {
    const auto state = state_.lock();
    state->layout.nodes.ensure(1);
    return {state->makeLive(request_.lane, state->layout.addRegion(0, 0, SizeClass::Empty), 0)};
  }
  while (step_ < policy::kMissOrder.size() || worthStartingOver()) {
    if (state_.lock()->presence == Presence::Interrupted) throw interruptedError();
    Outcome outcome = runStep();
    if (outcome.block) return outcome;
    if (std::exchange(obstructed_, false)) {
      step_ = 0;
      waited_ = false;
      if (std::vector<Fence> fences = clearObstacles(); !fences.empty()) return {nullptr, std::move(fences)};
      continue;
    }
    waited_ = !outcome.fences.empty();
    if (waited_) return outcome;
    step_++;
  }
  return {};
}

Miss::Outcome Miss::runStep() {
  using policy::MissStep;
  switch (policy::kMissOrder[step_]) {
    case MissStep::UseFinished:
      return {useFinished()};
    case MissStep::UseIdleStreams:
      return {useIdleStreams()};
    case MissStep::Grow:
      return {grow()};
    case MissStep::UseBusyStreams:
      return {useBusyStreams()};
    case MissStep::GrowMakingRoom:
      return growMakingRoom(Growth::Effort::Thorough);
    case MissStep::TakeFromOtherPools:
      return takeFromOtherPools();
    case MissStep::WaitForPending:
      return waitForPending();
    case MissStep::UseAnyFit:
      return {takeAvailable(FreeIndex::kEveryBlock)};
    case MissStep::ReleaseEverything:
      return releaseEverything();
    case MissStep::GrowRegardless:
      return growMakingRoom(Growth::Effort::Regardless);
  }
  return {};
}

// A miss that other threads' misses have interfered with may have failed although there is room.
bool Miss::worthStartingOver() {
  if (aloneSince_ == missesBegun.load() || restarts_++ >= policy::kMostRetries) return false;
  Bytes obtainable = owner_.releasableInOtherPools();
  try {
    obtainable += request_.memory.traits().knowsFreeBytes ? request_.memory.freeBytes() : kLargestSize;
  } catch (const BackendError&) {
    return false;
  }
  {
    const auto state = state_.lock();
    const Accounts& accounts = state->accounts;
    const Bytes underLimit = minusOrZero(accounts.count.limitBytes + state->releasable(), accounts.count.reservedBytes);
    obtainable = minusOrZero(obtainable + state->releasable(), state->settings.headroom);
    if (state->refusing || request_.size() > std::min(underLimit, obtainable)) return false;
  }
  std::this_thread::yield();
  aloneSince_ = missesRunning == 1 ? std::optional(missesBegun.load()) : std::nullopt;
  step_ = triesOfOtherPools_ = 0;
  return true;
}

Block* Miss::takeAvailable(unsigned probes) {
  const auto state = state_.lock();
  state->layout.moveFree(state->layout.lanes[kCleanLane], request_.lane);
  if (request_.sizeClass == SizeClass::Resizable) return nullptr;  // no block but the right one will do
  return state->takeCached(request_.lane, request_.sizeClass, request_.bytes, probes);
}

void Miss::finishRestart() {
  {
    const auto state = state_.lock();
    if (!std::exchange(state->restarting, false)) return;
    startEmptying(*state);  // what has been freed since
  }
  releaser_.runAll();
}

Block* Miss::useFinished() {
  Lane& lane = request_.lane;
  Stream* stream = lane.stream.get();
  if (stream && stream->foreign()) stream->mark();  // it is alive now, so catch up on collected frees
  finishRestart();
  removeUnusedLanes(state_, policy::kStreamsPerMiss, false);
  releaser_.poll(stream, policy::kStreamsPerMiss);
  releaser_.run(Fate::Undo, request_.size());
  // Giving back as much as it may take keeps the pool from growing past memory that is only waiting to go.
  releaser_.run(Fate::Release, request_.size());
  if (Block* block = request_.extras.forGraph ? useMemoryOfGraphs() : nullptr) return block;
  if (stream) adoptBehind({}, 0);
  return takeAvailable(FreeIndex::kQuickProbes);
}

// What a capture takes is lost to ordinary buffers, so it first uses what earlier captures have had, on any stream,
// and then only the piece that it needs of its own stream's ordinary cache.
Block* Miss::useMemoryOfGraphs() {
  Lane& lane = request_.lane;
  std::vector<std::pair<Lane*, Fence>> others;
  {
    const auto state = state_.lock();
    for (const auto& [stream, other] : state->layout.lanes.forGraphs()) {
      if (other != &lane && other->hasFree()) others.emplace_back(other, fencesOf(*other).front());
    }
  }
  std::erase_if(others, [](const auto& other) { return !other.second.stream->reached(other.second.ticket); });
  const auto state = state_.lock();
  if (state->refusing) return nullptr;
  for (const auto& [other, fence] : others) state->layout.moveFree(*other, lane);
  if (request_.sizeClass == SizeClass::Resizable) return nullptr;
  if (Block* block = state->takeCached(lane, request_.sizeClass, request_.bytes, FreeIndex::kEveryBlock)) return block;
  Lane* ordinary = state->layout.lanes.find(lane.stream.get());
  Block* block =
      ordinary ? state->takeCached(*ordinary, request_.sizeClass, request_.bytes, FreeIndex::kQuickProbes) : nullptr;
  if (block) moveToGraphLane(*state, *block);
  return block;
}

// Takes the pending blocks that wait only for this lane's own stream, and those of the first `entries` that wait for
// nothing but `fences`, which that stream has been ordered behind. Returns whether there were any.
bool Miss::adoptBehind(const std::vector<Fence>& fences, std::size_t entries) {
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
    if (adopted.empty()) return false;
    lane.lastFree = lane.stream->ticket();
    lane.stream->noteUnmarked(lane.lastFree);
  }
  if (lane.stream->foreign()) lane.stream->mark();
  return true;
}

// A stream that has finished its work gives up the piece that fits or, failing that, all it has of that class.
Block* Miss::useIdleStreams() {
  if (request_.sizeClass == SizeClass::Recycled) return nullptr;
  std::array<LaneId, policy::kStreamsPerMiss> seen{};
  for (LaneId& id : seen) {
    Fence fence;
    {
      const auto state = state_.lock();
      const Lane* other = state->layout.lanes.nextWithCache(request_.sizeClass);
      if (!other || std::ranges::find(seen, other->id) != seen.end()) return nullptr;
      id = other->id;
      if (other == &request_.lane) continue;
      fence = fencesOf(*other).front();
    }
    if (!fence.stream->reached(fence.ticket)) continue;
    {
      const auto state = state_.lock();
      Lane* other = state->layout.lanes.find(id == kDefaultLane ? nullptr : fence.stream.get());
      if (!other) continue;
      Block* fit = policy::findFit(*other, request_.sizeClass, request_.size(), FreeIndex::kQuickProbes);
      if (fit && request_.sizeClass != SizeClass::Resizable) {
        offer(*state, *other, fit, request_.size());
      } else {
        offerAll(*state, *other, request_.sizeClass);
      }
    }
    releaser_.poll(fence.stream.get(), 0);
    if (Block* block = takeAvailable(FreeIndex::kQuickProbes)) return block;
  }
  return nullptr;
}

// Takes a few streams' memory at first and twice as many each time, so that few are tied to this one needlessly.
Block* Miss::useBusyStreams() {
  Lane& lane = request_.lane;
  state_.lock()->accounts.count.retries += restarts_ == 0 ? 1 : 0;
  for (std::size_t entries = policy::kStreamsPerMiss; lane.stream; entries *= 2) {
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
    if (!adoptBehind(fences, entries) && !last) continue;
    if (last) break;
    if (Block* block = takeAvailable(FreeIndex::kEveryBlock)) return block;
    if (Block* block = grow()) return block;
  }
  releaser_.poll(nullptr, Releaser::kEveryStream);
  return takeAvailable(FreeIndex::kEveryBlock);
}

Block* Miss::grow() {
  if (Block* block = growth_.emplace(state_, releaser_, request_, Growth::Effort::Quick).advance()) return block;
  endGrowth();
  return nullptr;
}

// Returns the work that must finish before a block can grow. What is left is then other threads', and soon over.
std::vector<Fence> Miss::clearObstacles() {
  constexpr unsigned kMostTries = 20000;
  if (obstructions_++ >= kMostTries) throw OutOfMemory();
  const Block& block = *request_.extras.extends;
  freeAddressesAfter(*state_.lock(), block, request_.size());
  releaser_.runAll();
  std::vector<Fence> fences = fencesAfter(*state_.lock(), block, request_.size());
  if (!std::ranges::all_of(fences, [](const Fence& fence) { return fence.stream->canWaitFor(fence.ticket); }))
    throw OutOfMemory();
  if (fences.empty() && obstructions_ > 1) std::this_thread::sleep_for(std::chrono::microseconds(20));
  return fences;
}

void Miss::endGrowth() {
  obstructed_ = growth_->obstructed();
  deviceShortfall_ = growth_->deviceShortfall(*state_.lock());
  growth_.reset();
}

// The growth keeps its addresses while this waits, so that what it has mapped so far stays its own.
Miss::Outcome Miss::growMakingRoom(Growth::Effort effort) {
  if (!growth_) growth_.emplace(state_, releaser_, request_, effort);
  for (bool waited = waited_;; waited = false) {
    if (!waited) {
      if (Block* block = growth_->advance()) return {block};
      if (growth_->refused() || growth_->obstructed()) break;
      const auto state = state_.lock();
      evictFromLane(*state, request_.lane, growth_->toEvict(*state));
    }
    releaser_.poll(nullptr, Releaser::kEveryStream);
    releaser_.run(Fate::Undo);
    if (releaser_.runUntil([&](const PoolState& state) { return growth_->roomLacking(state) == 0; })) continue;
    std::vector<Fence> fences = waited ? std::vector<Fence>() : state_.lock()->pending.latest(false);
    if (fences.empty()) break;
    return {nullptr, std::move(fences)};
  }
  endGrowth();
  return {};
}

Miss::Outcome Miss::takeFromOtherPools() {
  if (Block* block = waited_ ? grow() : nullptr) return {block};
  while (deviceShortfall_ > 0 && triesOfOtherPools_ < policy::kMostRetries) {
    const Bytes wanted = policy::wantedFromOtherPools(deviceShortfall_, restarts_ + triesOfOtherPools_++);
    Reclaimed reclaimed = owner_.reclaimFromOtherPools(wanted);
    if (reclaimed.bytes > 0 || !reclaimed.fences.empty()) state_.lock()->history.noteSharing();
    if (reclaimed.bytes < deviceShortfall_ && !reclaimed.fences.empty()) return {nullptr, std::move(reclaimed.fences)};
    if (reclaimed.bytes == 0) break;
    if (Block* block = grow()) return {block};
  }
  return {};
}

Miss::Outcome Miss::waitForPending() {
  releaser_.poll(nullptr, Releaser::kEveryStream);
  return {nullptr, waited_ ? std::vector<Fence>() : state_.lock()->pending.latest(true)};
}

Miss::Outcome Miss::releaseEverything() {
  if (!waited_) evictFromLane(*state_.lock(), request_.lane, kUnlimited);
  releaser_.runAll();
  return {nullptr, waited_ ? std::vector<Fence>() : state_.lock()->pending.latest(false)};
}

}  // namespace cuda_allocator
