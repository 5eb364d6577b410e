#include "core/grow/miss.h"

#include <thread>

#include "core/grow/obtainable.h"
#include "core/grow/range_growth.h"
#include "core/grow/resizing.h"
#include "core/grow/segment_growth.h"
#include "core/policy/shortage.h"
#include "core/policy/streams.h"
#include "core/release/alias_release.h"
#include "core/release/eviction.h"
#include "core/support/errors.h"

namespace cuda_allocator {
namespace {

// Over all pools, since those on one device compete for its memory.
std::atomic<std::uint64_t> missesBegun = 0;
std::atomic<unsigned> missesRunning = 0;

}  // namespace

Request Miss::begin(PoolState& state, Bytes bytes, const std::shared_ptr<Stream>& stream, const Extras& extras) {
  const bool resizable = extras.extends || (extras.maxBytes > policy::kLargestSmallRequest && state.virtualMemory);
  if (!resizable) bytes = std::max(bytes, extras.maxBytes);
  const Counters& count = state.accounts.count();
  if (state.closed) throw PoolClosed();
  if (state.refusing) throw asleepError();
  if (extras.custom && state.retaining)
    throw WrongState("A retaining allocator has no shareable buffers, as those go back to the driver once freed");
  if (bytes > minusOrZero(count.limitBytes, count.allocatedBytes)) throw OutOfMemory();
  Lanes& lanes = state.layout.lanes;
  Lane& lane = extras.extends ? lanes[extras.extends->lane] : lanes.findOrAdd(stream, extras.forGraph);
  lane.misses++;
  state.misses++;
  const auto classify = extras.lasting ? policy::classifyLasting : policy::classify;
  const SizeClass sizeClass = extras.custom ? SizeClass::Recycled : classify(bytes, state.thresholds);
  return {lane, *state.memory, resizable ? SizeClass::Resizable : sizeClass, bytes, extras};
}

Miss::Miss(Guarded<PoolState>& state, Releaser& releaser, PoolOwner& owner, Bytes bytes,
           const std::shared_ptr<Stream>& stream, const Extras& extras)
    : state_(state), releaser_(releaser), owner_(owner), request_(begin(*state.lock(), bytes, stream, extras)) {
  const std::uint64_t begun = ++missesBegun;
  if (++missesRunning == 1) aloneSince_ = begun;
}

Miss::~Miss() {
  --missesRunning;
  try {
    // Unmaps the aliases that it dropped, if the stream is done there.
    releaser_.poll(request_.lane.stream.get());
    releaser_.run(Fate::Undo);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the background does it
  }
  const auto state = state_.lock();
  request_.lane.misses--;
  state->misses--;
  state.notify();
}

Block* Miss::serve() {
  if (request_.sizeClass == SizeClass::Empty) {
    const auto state = state_.lock();
    state->layout.nodes.ensure(1);
    return state->makeLive(request_.lane, state->layout.addRegion(0, 0, SizeClass::Empty), 0);
  }
  do {
    if (Block* block = serveWithRoom()) return block;
    if (restarts_ == 0) state_.lock()->accounts.countRetry();
    if (Block* block = serveInShortage()) return block;
  } while (worthStartingOver());
  return nullptr;
}

Block* Miss::serveWithRoom() {
  tidyUp();
  if (Block* block = request_.extras.forGraph ? reuse_.fromGraphs() : nullptr) return block;
  if (Block* block = reuse_.fromOwnAndClean()) return block;
  if (Block* block = reuse_.fromFinishedWork()) return block;
  if (Block* block = reuse_.fromIdleStreams()) return block;
  if (Block* block = reuse_.fromNewlyClean()) return block;
  if (Block* block = reuse_.fromGapsInWeights()) return block;
  // Giving back as much as it may take keeps the pool from growing past memory that is only waiting to go.
  releaser_.run(Fate::Undo, request_.size());
  releaser_.run(Fate::Release, request_.size());
  return grow(Effort::Quick);
}

Block* Miss::serveInShortage() {
  if (Block* block = useBusyStreams()) return block;
  if (Block* block = grow(Effort::Thorough)) return block;
  if (Block* block = releaser_.waitForOpeners() ? grow(Effort::Thorough) : nullptr) return block;
  if (Block* block = takeFromOtherPools()) return block;
  releaser_.pollAll();
  releaser_.waitForPending(true);
  if (Block* block = reuse_.fromAnyFit()) return block;
  releaseEverything();
  if (Block* block = grow(Effort::Regardless)) return block;
  releaseEverything();  // what that got before the driver refused
  if (Block* block = reuse_.fromOtherClasses()) return block;
  if (!state_.lock()->virtualMemory || policy::usableBy(request_.sizeClass).empty()) return nullptr;
  if (Block* block = grow(Effort::LastResort)) return block;
  releaseEverything();
  return nullptr;
}

void Miss::tidyUp() {
  Stream* stream = request_.lane.stream.get();
  if (stream && stream->foreign()) stream->mark();  // it is alive now, so catch up on collected frees
  removeUnusedLanes(state_, policy::kStreamsPerMiss, false);
  releaser_.poll(stream);
  releaser_.run(Fate::Undo, request_.size());
}

Block* Miss::useBusyStreams() {
  for (unsigned round = 0; reuse_.followBusyStreams(round); round++) {
    if (Block* block = reuse_.fromAnyFit()) return block;
    if (Block* block = grow(Effort::Quick)) return block;
  }
  releaser_.pollAll();
  return reuse_.fromAnyFit();
}

Block* Miss::takeFromOtherPools() {
  for (unsigned tries = 0; deviceShortfall_ > 0 && tries < policy::kMostRetries; tries++) {
    const Reclaimed got =
        owner_.reclaimFromOtherPools(policy::wantedFromOtherPools(deviceShortfall_, restarts_ + tries));
    if (got.bytes == 0 && got.fences.empty()) break;
    if (got.bytes < deviceShortfall_) waitFor(got.fences);
    if (Block* block = grow(Effort::Quick)) return block;
  }
  return nullptr;
}

// A backing can go only once one free block covers it, so the clean memory first merges with this stream's.
void Miss::evict(PoolState& state, Bytes wanted) {
  state.layout.moveFree(state.layout.lanes[kCleanLane], request_.lane);
  evictFromLane(state, request_.lane, wanted);
}

void Miss::releaseEverything() {
  evict(*state_.lock(), kUnlimited);
  dropUnusedAliases(*state_.lock(), Fate::Undo);
  releaser_.runAll();
  if (releaser_.waitForPending(false)) releaser_.runAll();
}

Block* Miss::grow(Effort effort) {
  for (unsigned tries = 0; tries < policy::kMostClearings; tries++) {
    if (state_.lock()->presence == Presence::Interrupted) throw interruptedError();
    std::unique_ptr<Growth> growth;
    if (policy::growsInRange(request_.sizeClass, state_.lock()->virtualMemory)) {
      growth = std::make_unique<RangeGrowth>(state_, releaser_, request_, effort);
    } else {
      growth = std::make_unique<SegmentGrowth>(state_, releaser_, request_, effort);
    }
    // The growth keeps its addresses while room is made, so that what it has mapped so far stays its own.
    do {
      if (Block* block = growth->advance()) return block;
    } while (effort != Effort::Quick && growth->setback() == Growth::Setback::NoRoom && makeRoom(*growth));

    if (growth->setback() == Growth::Setback::Obstructed) {
      clearObstacles();
    } else if (growth->setback() != Growth::Setback::FellBack) {
      deviceShortfall_ = growth->deviceShortfall(*state_.lock());
      return nullptr;
    }
  }
  throw OutOfMemory();
}

// Gives back idle memory of the wrong shape, so that it can be got anew. Returns whether there is room now.
bool Miss::makeRoom(const Growth& growth) {
  {
    const auto state = state_.lock();
    evict(*state, growth.toEvict(*state));
  }
  const auto release = [&] {
    releaser_.pollAll();
    releaser_.run(Fate::Undo);
    return releaser_.runUntil([&](const PoolState& state) { return growth.roomLacking(state) == 0; });
  };
  return release() || (releaser_.waitForPending(false) && release());
}

// Frees the addresses that a block is to grow into, waiting for the work and the threads that have them.
void Miss::clearObstacles() {
  const Block& block = *request_.extras.extends;
  state_.waitUntil([&](const PoolState& /*state*/) { return !anyClaimedAfter(block, request_.size()); });
  freeAddressesAfter(*state_.lock(), block, request_.size());
  releaser_.runAll();
  const std::vector<Fence> fences = fencesAfter(*state_.lock(), block, request_.size());
  if (!std::ranges::all_of(fences, [](const Fence& fence) { return fence.stream->canWaitFor(fence.ticket); }))
    throw OutOfMemory();
  waitFor(fences);
  if (!fences.empty()) releaser_.runAll();
}

// A miss that other threads' misses have interfered with may have failed although there is room.
bool Miss::worthStartingOver() {
  if (aloneSince_ == missesBegun.load() || restarts_++ >= policy::kMostRetries) return false;
  Bytes deviceRoom = owner_.releasableInOtherPools();
  try {
    deviceRoom += request_.memory.traits().knowsFreeBytes ? request_.memory.freeBytes() : kLargestSize;
  } catch (const BackendError&) {
    return false;
  }
  {
    const auto state = state_.lock();
    deviceRoom = minusOrZero(deviceRoom + state->accounts.grantedBytes(), state->settings.headroom);
    const bool toItself = request_.sizeClass == SizeClass::Resizable || request_.extras.custom;
    if (state->refusing || mostObtainable(*state, request_.bytes, toItself, deviceRoom) < request_.bytes) return false;
  }
  std::this_thread::yield();
  aloneSince_ = missesRunning == 1 ? std::optional(missesBegun.load()) : std::nullopt;
  return true;
}

}  // namespace cuda_allocator
