#include "core/pool.h"

#include "core/grow/miss.h"
#include "core/grow/obtainable.h"
#include "core/grow/resizing.h"
#include "core/grow/stitching.h"
#include "core/release/eviction.h"

namespace cuda_allocator {

Pool::Pool(PoolOwner& owner, std::shared_ptr<Memory> memory, std::shared_ptr<Stream> defaultStream,
           const Settings& settings)
    : state_(std::move(memory), std::move(defaultStream)), owner_(owner) {
  state_.lock()->retaining = settings.retain;
  applySettings(settings);
}

Block* Pool::allocate(Bytes bytes, const std::shared_ptr<Stream>& stream) {
  if (bytes > 0 && isForGraph(stream)) return serveMiss(bytes, stream, {.forGraph = true});
  Block* hit = takeCached(bytes, stream && !stream->isDefault() ? stream.get() : nullptr);
  return hit ? hit : serveMiss(bytes, stream);
}

Block* Pool::allocateScratch(Bytes bytes, const std::shared_ptr<Stream>& stream) {
  if (handlesKeepBytes_ || stream) return allocate(bytes, stream);
  Block* hit = takeCached(bytes, nullptr);
  return hit ? hit : serveMiss(bytes, nullptr, {.prefersHome = true});
}

Block* Pool::allocateLasting(Bytes bytes, const std::shared_ptr<Stream>& stream) {
  return serveMiss(bytes, stream, {.forGraph = isForGraph(stream), .lasting = true});
}

Block* Pool::takeFromAlias(Bytes bytes, const Stream* stream) {
  Block* block = nullptr;
  {
    const auto state = state_.lock();
    Lane* lane = state->layout.lanes.find(stream);
    const SizeClass sizeClass = policy::classify(bytes, state->thresholds);
    if (!lane || (state->takesAllClean(*lane) && state->layout.lanes[kCleanLane].hasFree())) return nullptr;
    const bool withClean = !policy::givesUpOwnCache(state->layout.lanes, *lane, sizeClass);
    const FreeMap free(state->layout, *lane, policy::usableBy(sizeClass), policy::kCandidates, withClean);
    Run run;
    block = takeStitched(*state, *lane, free, bytes, policy::kCandidates, run);
  }
  return block ? discardAtHome(block) : nullptr;
}

Block* Pool::discardAtHome(Block* block) noexcept {
  if (handlesKeepBytes_ || block->sizeClass != SizeClass::Stitched) return block;
  Memory& memory = *state_.lock()->memory;
  for (const Block* piece = block->uses->pieces; piece; piece = piece->nextFree)
    memory.discard(piece->address, piece->size);
  return block;
}

bool Pool::isForGraph(const std::shared_ptr<Stream>& stream) {
  if (!stream || !stream->capturing()) return false;
  if (!state_.lock()->retaining) throw notRetainingError();
  return true;
}

void Pool::shorten(Block* block, Bytes length) { setLength(*state_.lock(), *block, length); }

bool Pool::retireAddressOf(const Block& block) {
  const auto state = state_.lock();
  if (!state->closed || state->retaining || !state->ranges.contains(block.address)) return false;
  return state->retiresRanges = true;
}

bool Pool::hasLiveBlocksOn(const Stream& stream) {
  const auto state = state_.lock();
  const auto anyIn = [](const Lane* lane) { return lane && lane->liveBlocks > 0; };
  return anyIn(state->layout.lanes.find(&stream)) || anyIn(state->layout.lanes.findForGraphs(&stream));
}

void Pool::shareCacheOf(const Stream& stream) {
  offerCacheOf(state_, stream);
  releaser_.poll(&stream);
  maintenance_.wakeIfNeeded();
}

Block* Pool::allocateResizable(Bytes bytes, Bytes maxBytes, const std::shared_ptr<Stream>& stream) {
  if (bytes > maxBytes) throw std::out_of_range("Expected maxByteLength to be at least the size");
  if (maxBytes > kLargestSize) throw std::out_of_range("Expected maxByteLength to be at most 128 TiB");
  if (maxBytes == 0) return allocate(0, stream);
  auto uses = std::make_unique<OtherUses>();
  Block* block = nullptr;
  try {
    block = serveMiss(std::max<Bytes>(bytes, 1), stream, {.maxBytes = maxBytes, .forGraph = isForGraph(stream)});
  } catch (const NoAddresses&) {
    if (maxBytes > counters().limitBytes) throw;
    block = allocate(maxBytes, stream);  // all at once, as on segments
  }
  const auto state = state_.lock();
  if (!block->uses) block->uses = uses.release();
  block->uses->maxBytes = maxBytes;
  setLength(*state, *block, bytes);
  return block;
}

void Pool::resize(Block* block, Bytes length) {
  if (length > maxBytesOf(*block)) {
    throw std::out_of_range("Expected size to be at most the buffer's maxByteLength, " +
                            std::to_string(maxBytesOf(*block)) + ", received " + std::to_string(length));
  }
  if (length == block->requested()) return;
  if (!block->uses || block->uses->maxBytes == 0) throw std::out_of_range("Expected a buffer with a maxByteLength");
  const Relocator::Access awake(relocator_);
  const Bytes size = sizeForLength(length);
  const std::shared_ptr<Stream> stream = state_.lock()->layout.lanes[block->lane].stream;
  if (isForGraph(stream)) moveToGraphLane(*state_.lock(), *block);
  // Without virtual memory the block has had its greatest size from the start.
  if (block->sizeClass != SizeClass::Resizable || size == block->size) return setLength(*state_.lock(), *block, length);
  if (size < block->size) {
    shrink(state_, *block, length);
    return maintenance_.wakeIfNeeded();
  }
  if (extendFromCache(*state_.lock(), *block, length)) return;
  serveMiss(size - block->size, nullptr, {.extends = block, .newLength = length});
}

Block* Pool::allocateCustom(Bytes bytes, const std::shared_ptr<Stream>& stream,
                            const std::shared_ptr<CustomSegment>& segment) {
  auto uses = std::make_unique<OtherUses>(OtherUses{.custom = segment});
  Block* block =
      serveMiss(std::max<Bytes>(bytes, 1), stream, {.custom = segment.get(), .forGraph = isForGraph(stream)});
  const auto state = state_.lock();
  block->uses = uses.release();
  setLength(*state, *block, bytes);
  return block;
}

Block* Pool::serveMiss(Bytes bytes, const std::shared_ptr<Stream>& stream, const Extras& extras) {
  const auto afterMiss = [&](Pool* /*pool*/) noexcept {
    maintenance_.wakeIfNeeded();
    timers_.start();
  };
  const std::unique_ptr<Pool, decltype(afterMiss)> howeverItEnds(this, afterMiss);
  const Relocator::Access awake(relocator_);
  Miss miss(state_, releaser_, owner_, bytes, stream && !stream->isDefault() ? stream : nullptr, extras);
  if (Block* block = miss.serve()) return discardAtHome(block);
  if (closed()) throw PoolClosed();
  if (state_.lock()->presence == Presence::Asleep) throw asleepError();
  throw OutOfMemory();
}

bool Pool::trimAfterFree(PoolState& state, Block* merged, Bytes freed) noexcept {
  const std::size_t before = state.pending.size();
  trimAfter(state, merged, freed);
  return state.pending.size() > before || state.closed;
}

void Pool::startRelease(const Stream* evictedOn) noexcept {
  // Marked now, so that the release does not wait for later work too.
  const std::optional<Fence> fence = state_.lock()->pending.earliestOn(evictedOn);
  if (fence && !fence->stream->foreign()) fence->stream->mark();
  maintenance_.wakeIfNeeded();
}

void Pool::freeSlowly(Block* block, FreeCause cause) {
  const bool retaining = state_.lock()->retaining;
  if (retaining && usedByCapture(state_, *block, cause)) {
    if (const auto state = state_.lock(); state->retaining) moveToGraphLane(*state, *block);
  }
  if (!handlesKeepBytes_ && block->sizeClass == SizeClass::Stitched) {
    Memory& memory = *state_.lock()->memory;
    memory.discard(block->address, block->size);
  }
  freeBehindFences(state_, block, cause);
  maintenance_.wakeIfNeeded();
}

void Pool::addUse(Block* block, const std::shared_ptr<Stream>& stream, Ticket ticket) {
  cuda_allocator::addUse(*state_.lock(), *block, stream, ticket);
}

void Pool::handOver(Block* block, const std::shared_ptr<Stream>& stream) {
  addUse(block, stream);
  if (block->uses) block->uses->orderedOn = stream;
}

void Pool::applySettings(const Settings& settings) {
  const std::shared_ptr<Memory> memory = state_.lock()->memory;
  if (!memory) return;
  const bool modeChanges = settings.virtualMemory != this->settings().virtualMemory;
  std::string reason;
  try {
    if (modeChanges && settings.virtualMemory == VirtualMemory::Auto) memory->checkVirtualMemory();
  } catch (const BackendError& error) {
    reason = error.what();
  }
  const auto state = state_.lock();
  if (modeChanges) {
    state->virtualMemory = settings.virtualMemory != VirtualMemory::Off && reason.empty();
    state->fallbackReason = std::move(reason);
  }
  state->settings = settings;
  sleepsByItself_ = settings.sleepAfter.has_value();
  state->applySettings();
  trim(*state);
}

void Pool::configure(const Settings& settings) {
  applySettings(settings);
  timers_.stopIdleTimer();
  timers_.start();
  maintenance_.keepHeadroom();
  releaser_.pollAll();
  releaser_.run(Fate::Release);
  maintenance_.wakeIfNeeded();
}

void Pool::setLent(Bytes bytes) {
  {
    const auto state = state_.lock();
    state->accounts.setLent(bytes);
    trim(*state);
  }
  maintenance_.wakeIfNeeded();
}

Bytes Pool::unusedLimit() {
  const auto state = state_.lock();
  return minusOrZero(state->accounts.count().limitBytes, state->accounts.count().allocatedBytes);
}

Bytes Pool::mostObtainable(Bytes bytes, bool toItself, Bytes deviceRoom) {
  return cuda_allocator::mostObtainable(*state_.lock(), bytes, toItself, deviceRoom);
}

Stats Pool::stats() {
  const auto state = state_.lock();
  return {state->counters(),
          state->virtualMemory,
          state->fallbackReason,
          state->thresholds.split,
          state->thresholds.recycle,
          state->traits.total,
          state->presence == Presence::Asleep,
          state->accounts.swapTime()};
}

Pool::SwapFigures Pool::swapFigures() {
  const auto state = state_.lock();
  const Counters& count = state->accounts.count();
  const Bytes demand = std::max(state->history.demand, state->demandBeforeSleep);
  // A first sleep also pins its memory, so a wake says more about the next swap.
  return {minusOrZero(demand, count.allocatedBytes), state->lastWork, 2 * state->accounts.lastWakeTime()};
}

std::optional<Bytes> Pool::deviceFreeBytes() {
  const std::shared_ptr<Memory> memory = state_.lock()->memory;
  try {
    if (memory && memory->traits().knowsFreeBytes) return memory->freeBytes();
  } catch (const BackendError&) {  // NOLINT(bugprone-empty-catch): a full device may refuse even a context
  }
  return std::nullopt;
}

Bytes Pool::emptyCache(Waiting waiting) {
  // A sleep() or wake() that is still running holds some of a closed pool's memory, and its context.
  const Relocator::Turn turn(state_, [](const PoolState& state) { return state.closed; });
  return maintenance_.emptyCache(waiting);
}

Reclaimed Pool::reclaim(Bytes wanted) {
  const Bytes before = state_.lock()->accounts.releasedBytes();
  const auto toCome = [&](const PoolState& state) {
    return minusOrZero(before + wanted, state.accounts.releasedBytes());
  };
  releaser_.evictUntilReleased(before + wanted);
  releaser_.runUntil([&](const PoolState& state) { return toCome(state) == 0; });
  maintenance_.wakeIfNeeded();

  Reclaimed reclaimed;
  {
    const auto state = state_.lock();
    reclaimed.bytes = state->accounts.releasedBytes() - before;
    if (toCome(*state) > 0 && state->releasable() > 0)
      reclaimed.fences = state->pending.latest(toCome(*state) > state->accounts.leavingBytes());
  }
  std::erase_if(reclaimed.fences, [](const Fence& fence) { return !fence.stream->canWaitFor(fence.ticket); });
  return reclaimed;
}

void Pool::waitForReplays() {
  if (const auto state = state_.lock(); !state->retaining || state->accounts.count().reservedBytes == 0) return;
  try {
    waitForDevices(users(), Captures::Clock::duration::zero());
  } catch (const BackendError&) {  // NOLINT(bugprone-empty-catch): close() still waits for the streams that it knows
  }
}

void Pool::close() {
  std::vector<Fence> replays;  // outlives the lock, as it may hold a stream's last reference
  const std::shared_ptr<Stream> stream = state_.lock()->layout.lanes[kDefaultLane].stream;
  if (stream && state_.lock()->retaining) {
    for (const std::shared_ptr<Stream>& own : Stream::ownOn(stream->device())) replays.push_back({own, own->ticket()});
  }
  {
    const auto state = state_.lock();
    if (state->accounts.count().reservedBytes == 0) state->endRetention();
    if (state->retaining && !state->closed) endRetentionBehind(*state, replays);
    state->closed = true;
    state->applySettings();
  }
  maintenance_.emptyCacheLater();
}

bool Pool::closeIfUnused() {
  {
    const auto state = state_.lock();
    if (state->accounts.liveBlocks() > 0 || state->misses > 0 || state->accounts.lentBytes() > 0) return false;
    state->closed = state->refusing = true;
  }
  close();
  return true;
}

}  // namespace cuda_allocator
