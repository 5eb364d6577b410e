#include "core/release/maintenance.h"

#include "core/release/eviction.h"
#include "core/state/headroom.h"
#include "core/support/poller.h"

namespace cuda_allocator {
namespace {

// A miss does the same work by itself, so the background need not hurry and compete with it.
constexpr Poller::Delay kFirstLook(2048);
constexpr Poller::Delay kLongestPause = std::chrono::milliseconds(20);
// A driver call that takes longer is waiting for the GPU, and keeping the headroom goes on without it.
constexpr std::chrono::milliseconds kLongestQuickCall(50);

}  // namespace

void Maintenance::wakeIfNeeded() noexcept {
  if (const auto state = state_.lock(); state->pending.empty() && !(state->closed && state->memory)) return;
  try {
    if (synchronous_ && workOnce()) return;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the background tries again
  }
  wake();
}

void Maintenance::wake() noexcept {
  if (task_.exchange(Task::Woken) != Task::Asleep) return;
  try {
    auto task = [this, pool = owner_.lifetime().lock(), delay = kFirstLook]() mutable -> std::optional<Poller::Delay> {
      if (!workOnce()) return delay = std::min(delay * 2, kLongestPause);
      if (Task dozing = Task::Dozing; task_.compare_exchange_strong(dozing, Task::Asleep)) return std::nullopt;
      task_ = Task::Dozing;
      return delay = kFirstLook * 2;
    };
    Poller::background().add(std::move(task), kFirstLook);
  } catch (const std::exception&) {
    task_ = Task::Asleep;  // the next miss or emptyCache() does the work
  }
}

bool Maintenance::workOnce() {
  const std::shared_lock working(working_, std::try_to_lock);
  if (!working) return false;
  if (!synchronous_) settleDormantStreams();
  releaseWhatIsReady(false);
  const auto state = state_.lock();
  return state->pending.empty() && !(state->closed && state->memory && state->accounts.liveBlocks() == 0);
}

// Nothing else would ever reach the tickets of a transient stream that has died.
void Maintenance::settleDormantStreams() {
  const std::vector<Fence> fences = state_.lock()->pending.nextEarliest(PendingList::kEveryStream);
  for (const Fence& fence : fences) {
    if (fence.stream->dormant()) fence.stream->waitForFreedWork();
  }
}

void Maintenance::releaseWhatIsReady(bool waitForOtherThreads) {
  const bool closed = state_.lock()->closed;
  if (closed) startEmptying(*state_.lock());  // for the blocks freed since it closed
  waitForOtherThreads ? releaser_.runAll() : releaser_.runReady();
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

Bytes Maintenance::emptyCache(Waiting waiting) {
  const Bytes before = state_.lock()->accounts.releasedBytes();
  const auto closed = [&] { return state_.lock()->closed; };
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
    std::unique_lock alone(working_, std::defer_lock);
    if (closed()) alone.lock();
    releaseWhatIsReady(true);
  }
  removeUnusedLanes(state_, kEveryLane, true);
  wakeIfNeeded();
  return state_.lock()->accounts.releasedBytes() - before;
}

void Maintenance::emptyCacheLater() {
  startEmptying(*state_.lock());
  removeUnusedLanes(state_, kEveryLane, true);
  wakeIfNeeded();
}

// What releasedBytes must reach for the headroom to be whole, or nothing if it is. The bytes of a release that is under
// way may or may not show as free already, so it measures between releases. If one takes long, it is not counted on.
std::optional<Bytes> Maintenance::releasedBytesForHeadroom(Memory& memory) {
  const auto deadline = Poller::Clock::now() + kLongestQuickCall;
  const auto quiet = [](const PoolState& state) { return state.pending.bytesInProgress() == 0; };
  for (;; state_.waitUntil(quiet, deadline)) {
    const Bytes before = state_.lock()->accounts.releasedBytes();
    const Bytes over = measureDeviceRoom(state_, memory).over;
    if (over == 0) return std::nullopt;
    const auto state = state_.lock();
    const Bytes released = state->accounts.releasedBytes();
    if ((quiet(*state) && released == before) || Poller::Clock::now() >= deadline)
      return released + state->pending.bytesInProgress() + over;
  }
}

void Maintenance::keepHeadroom() {
  std::shared_lock working(working_, std::try_to_lock);
  std::shared_ptr<Memory> memory;
  {
    const auto state = state_.lock();
    if (!working || state->settings.headroom == 0 || state->refusing || state->releasable() == 0) return;
    memory = state->memory;
  }
  try {
    const std::optional<Bytes> target = releasedBytesForHeadroom(*memory);
    if (!target) return;
    releaser_.evictUntilReleased(*target);
    releaser_.run(Fate::Release);
    const auto done = [&](const PoolState& state) {
      return state.accounts.releasedBytes() >= *target || state.pending.bytesInProgress() == 0;
    };
    state_.waitUntil(done, Poller::Clock::now() + kLongestQuickCall);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next look tries again
  }
  memory.reset();
  working.unlock();
  wakeIfNeeded();
}

}  // namespace cuda_allocator
