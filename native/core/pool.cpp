#include "core/pool.h"

#include "core/eviction.h"
#include "core/headroom.h"
#include "core/miss.h"
#include "core/resizing.h"

namespace cuda_allocator {
namespace {

constexpr std::size_t kEveryLane = ~std::size_t{0};

bool hasBackgroundWork(const PoolState& state) {
  return !state.pending.empty() || (state.closed && state.memory && state.accounts.liveBlocks() == 0);
}

}  // namespace

Pool::Pool(PoolOwner& owner, std::shared_ptr<Memory> memory, std::shared_ptr<Stream> defaultStream,
           const Settings& settings)
    : state_(std::move(memory), std::move(defaultStream)),
      owner_(owner),
      synchronous_(state_.lock()->traits.synchronous),
      releaser_(state_, owner),
      maintenance_(*this, owner) {
  state_.lock()->retaining = settings.retain;
  applySettings(settings);
}

Block* Pool::allocate(Bytes bytes, const std::shared_ptr<Stream>& stream) {
  const bool named = stream && !stream->isDefault();
  if (bytes > 0 && isForGraph(stream)) return serveMiss(bytes, stream, {.forGraph = true});
  Block* hit = takeCached(bytes, named ? stream.get() : nullptr);
  return hit ? hit : serveMiss(bytes, named ? stream : nullptr);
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

Block* Pool::allocateCustom(Bytes bytes, const std::shared_ptr<Stream>& stream,
                            const std::shared_ptr<CustomSegment>& segment) {
  auto uses = std::make_unique<OtherUses>(OtherUses{.custom = segment});
  const bool named = stream && !stream->isDefault();
  Block* block = serveMiss(std::max<Bytes>(bytes, 1), named ? stream : nullptr,
                           {.custom = segment.get(), .forGraph = isForGraph(stream)});
  const auto state = state_.lock();
  block->uses = uses.release();
  setLength(*state, *block, bytes);
  return block;
}

Block* Pool::serveMiss(Bytes bytes, const std::shared_ptr<Stream>& named, const Extras& extras) {
  const auto afterMiss = [&](Pool* /*pool*/) noexcept {
    wakeIfNeeded();
    maintenance_.watch();
  };
  const std::unique_ptr<Pool, decltype(afterMiss)> howeverItEnds(this, afterMiss);
  ensureAwake();
  Miss miss(state_, releaser_, owner_, bytes, named, extras);
  for (;;) {
    const Miss::Outcome outcome = miss.advance();
    if (outcome.block) return outcome.block;
    if (outcome.fences.empty()) break;
    for (const Fence& fence : outcome.fences) fence.stream->waitUntil(fence.ticket);
  }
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
  wakeIfNeeded();
}

void Pool::freeSlowly(Block* block, FreeCause cause) {
  const bool retaining = state_.lock()->retaining;
  if (retaining && usedByCapture(state_, *block, cause)) {
    if (const auto state = state_.lock(); state->retaining) moveToGraphLane(*state, *block);
  }
  freeBehindFences(state_, block, cause);
  wakeIfNeeded();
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
  state->applySettings();
  trim(*state);
}

void Pool::configure(const Settings& settings) {
  applySettings(settings);
  maintenance_.stopWatchingIdleness();
  maintenance_.watch();
  keepHeadroom();
  releaser_.poll(nullptr, Releaser::kEveryStream);
  releaser_.run(Pending::Fate::Release);
  wakeIfNeeded();
}

Stats Pool::stats() {
  const auto state = state_.lock();
  return {state->counters(),       state->virtualMemory,      state->fallbackReason,
          state->thresholds.split, state->thresholds.recycle, state->traits.total};
}

std::optional<Bytes> Pool::deviceFreeBytes() {
  const std::shared_ptr<Memory> memory = state_.lock()->memory;
  try {
    if (memory && memory->traits().knowsFreeBytes) return memory->freeBytes();
  } catch (const BackendError&) {  // NOLINT(bugprone-empty-catch): a full device may refuse even a context
  }
  return std::nullopt;
}

void Pool::wakeIfNeeded() noexcept {
  {
    const auto state = state_.lock();
    if (!hasBackgroundWork(*state) && !(state->closed && state->memory)) return;
  }
  try {
    if (synchronous_ && workOnce()) return;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the background tries again
  }
  maintenance_.wake();
}

bool Pool::workOnce() {
  const std::unique_lock releasing(releasing_, std::try_to_lock);
  if (!releasing) return false;
  if (!synchronous_) settleDormantStreams();
  releaseWhatIsReady();
  return !hasBackgroundWork(*state_.lock());
}

// Nothing else would ever reach the tickets of a transient stream that has died.
void Pool::settleDormantStreams() {
  const std::vector<Fence> fences = state_.lock()->pending.nextEarliest(Releaser::kEveryStream);
  for (const Fence& fence : fences) {
    if (fence.stream->dormant()) fence.stream->settle();
  }
}

void Pool::releaseWhatIsReady() {
  const bool closed = this->closed();
  if (closed) startEmptying(*state_.lock());  // for the blocks freed since it closed
  releaser_.runAll();
  if (closed) removeUnusedLanes(state_, kEveryLane, true);

  std::shared_ptr<Stream> defaultStream;  // these two die after the lock is released
  std::shared_ptr<Memory> memory;
  const auto state = state_.lock();
  if (state->layout.nodes.inUse() > 0 || state->misses > 0) return;
  state->layout.nodes.shrinkIfEmpty();
  if (!closed) return;
  defaultStream = std::move(state->layout.lanes[kDefaultLane].stream);
  memory = std::move(state->memory);
}

Bytes Pool::emptyCache(Waiting waiting) {
  // A sleep() or wake() that is still running holds some of a closed pool's memory, and its context.
  std::unique_lock relocating(relocating_, std::defer_lock);
  if (closed()) relocating.lock();
  return releaseIdle(waiting);
}

Bytes Pool::releaseIdle(Waiting waiting) {
  const Bytes before = state_.lock()->accounts.releasedBytes;
  // A closed pool gets a second round, as nobody will call again for what the driver refused in the first.
  for (int round = 0; round < (closed() ? 2 : 1); round++) {
    try {
      startEmptying(*state_.lock());
      const std::vector<Fence> fences = state_.lock()->pending.latest(true);
      for (const auto& [stream, ticket] : fences) {
        if (!stream->waitUntil(ticket)) stream->waitForDevice(ticket, waiting == Waiting::DeviceAlways);
      }
    } catch (const std::exception&) {
      wakeIfNeeded();
      if (!closed() || round == 1) throw;
    }
    const std::lock_guard releasing(releasing_);
    releaseWhatIsReady();
  }
  removeUnusedLanes(state_, kEveryLane, true);
  wakeIfNeeded();
  return state_.lock()->accounts.releasedBytes - before;
}

void Pool::emptyCacheLater() {
  startEmptying(*state_.lock());
  removeUnusedLanes(state_, kEveryLane, true);
  wakeIfNeeded();
}

Reclaimed Pool::reclaim(Bytes wanted) {
  const Bytes before = state_.lock()->accounts.releasedBytes;
  const auto toCome = [&](const PoolState& state) {
    return minusOrZero(wanted, state.accounts.releasedBytes - before);
  };
  const auto toEvict = [&](const PoolState& state) { return minusOrZero(toCome(state), state.accounts.leavingBytes); };
  for (const bool joinLanes : {true, false}) {
    releaser_.poll(nullptr, Releaser::kEveryStream);
    if (joinLanes) releaser_.run(Pending::Fate::Release, wanted);  // which shows what is only blocked
    const auto state = state_.lock();
    evictFromAnyLane(*state, toEvict(*state));
    if (toEvict(*state) == 0 || state->releasable() == state->accounts.leavingBytes) break;
    // The idle backings that are left lie across the blocks of several lanes.
    while (Lane* lane = joinLanes ? state->layout.lanes.nextWithCache(std::nullopt) : nullptr) offerAll(*state, *lane);
  }
  releaser_.poll(nullptr, Releaser::kEveryStream);
  releaser_.runUntil([&](const PoolState& state) { return toCome(state) == 0; });
  wakeIfNeeded();

  Reclaimed reclaimed;
  {
    const auto state = state_.lock();
    reclaimed.bytes = state->accounts.releasedBytes - before;
    if (toCome(*state) > 0 && state->releasable() > 0) reclaimed.fences = state->pending.latest(toEvict(*state) > 0);
  }
  std::erase_if(reclaimed.fences, [](const Fence& fence) { return !fence.stream->canWaitFor(fence.ticket); });
  return reclaimed;
}

// Others may have grown into the headroom since the pool last did. The cache then makes way.
void Pool::keepHeadroom() {
  if (settings().headroom == 0) return;
  const std::lock_guard turn(keepingHeadroom_);
  std::unique_lock releasing(releasing_);
  std::shared_ptr<Memory> memory;
  {
    const auto state = state_.lock();
    if (state->refusing || state->releasable() == 0) return;
    memory = state->memory;
  }
  try {
    const DeviceRoom room = measureDeviceRoom(state_, *std::exchange(memory, nullptr));
    const Bytes over = minusOrZero(state_.lock()->accounts.grantedBytes(), room.most);
    releasing.unlock();
    if (over > 0) reclaim(over);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next look tries again
  }
}

void Pool::waitForReplays() {
  if (const auto state = state_.lock(); !state->retaining || state->accounts.count.reservedBytes == 0) return;
  try {
    waitForDevices(users(), Stream::Clock::duration::zero());
  } catch (const BackendError&) {  // NOLINT(bugprone-empty-catch): close() still waits for the streams that it knows
  }
}

void Pool::close() {
  std::vector<Fence> replays;  // outlives the lock, as it may hold a stream's last reference
  const std::shared_ptr<Stream> stream = state_.lock()->layout.lanes[kDefaultLane].stream;
  if (stream && state_.lock()->retaining) replays = fencesOnOwnStreams(stream->device());
  {
    const auto state = state_.lock();
    if (state->accounts.count.reservedBytes == 0) state->endRetention();
    if (state->retaining && !state->closed) endRetentionBehind(*state, replays);
    state->closed = true;
    state->applySettings();
  }
  emptyCacheLater();
}

bool Pool::closeIfUnused() {
  {
    const auto state = state_.lock();
    if (state->accounts.liveBlocks() > 0 || state->misses > 0) return false;
    state->closed = state->refusing = true;
  }
  close();
  return true;
}

}  // namespace cuda_allocator
