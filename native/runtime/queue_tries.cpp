#include "runtime/queue_tries.h"

#include "runtime/sharing.h"
#include "runtime/swapper.h"

namespace cuda_allocator {
namespace {

// Without virtual memory a resizable block has its greatest size from the start.
Bytes neededBytes(const QueuePlace::Wanted& wanted) {
  return wanted.maxBytes && !wanted.pool->stats().virtualMemory ? *wanted.maxBytes : wanted.bytes;
}

Block* allocateWanted(const QueuePlace::Wanted& wanted) {
  if (wanted.shareable) return sharing::allocate(*wanted.pool, wanted.bytes, wanted.stream, wanted.label);
  if (!wanted.maxBytes) return wanted.pool->allocate(wanted.bytes, wanted.stream, wanted.label);
  return wanted.pool->allocateResizable(wanted.bytes, *wanted.maxBytes, wanted.stream, wanted.label);
}

}  // namespace

bool QueueTries::neverFits(const QueuePlace::Wanted& wanted) {
  const Stats stats = wanted.pool->stats();
  // The host backend is as large as its limit says.
  const Bytes device = wanted.pool->backend.kind == BackendKind::Host ? stats.limitBytes : stats.totalBytes;
  const Bytes most = std::min(stats.limitBytes, minusOrZero(device, wanted.pool->settings().headroom));
  return neededBytes(wanted) > roundDown(most, policy::kSmallestPage);
}

QueueTries::Outcome QueueTries::next(const QueuePlace::Wanted& wanted) noexcept {
  using Status = QueuePlace::Status;
  using std::chrono::milliseconds;
  try {
    if (wanted.pool->closed() || (wanted.stream && wanted.stream->closed())) return {Status::Closed};
    if (!wanted.pool->sleepsByItself()) wanted.pool->relocator().ensureAwake();
    if (neverFits(wanted)) return {Status::NeverFits};
    const bool remind = Clock::now() >= nextReminder_;
    if (remind) failedWith_ = 0;
    if (Block* block = tryToAllocate(wanted)) return {Status::Granted, block};
    if (remind)
      nextReminder_ = Clock::now() + std::clamp<Clock::duration>(waited(), milliseconds(50), milliseconds(1000));
    return {.remind = remind};
  } catch (const PoolClosed&) {
    return {Status::Closed};
  } catch (const std::exception&) {
    return {Status::Closed, nullptr, std::current_exception()};
  }
}

// A look at a badly fragmented pool holds its lock for a while, so those are spaced out.
Poller::Delay QueueTries::pause() const {
  const auto usual = std::clamp<Clock::duration>(waited() / 8, Poller::Delay(256), Poller::Delay(4096));
  return std::chrono::duration_cast<Poller::Delay>(std::max(usual, 10 * lookTook_));
}

Block* QueueTries::tryToAllocate(const QueuePlace::Wanted& wanted) {
  if (Clock::now() >= nextBlindTry_) {
    nextBlindTry_ = Clock::now() + std::max<Clock::duration>(waited(), std::chrono::seconds(30));
  } else if (obtainable(wanted) < std::max(neededBytes(wanted), failedWith_ + 1)) {
    return nullptr;
  }
  const auto frees = [&] {
    const Counters count = wanted.pool->counters();
    return count.frees + count.collected;
  };
  const std::uint64_t before = frees();
  try {
    return allocateWanted(wanted);
  } catch (const OutOfMemory&) {
    const Bytes seeming = obtainable(wanted);
    failedWith_ = frees() == before ? seeming : 0;
    return nullptr;
  }
}

Bytes QueueTries::obtainable(const QueuePlace::Wanted& wanted) {
  ManagedPool& pool = *wanted.pool;
  const Bytes needed = neededBytes(wanted);
  const auto within = [&](Bytes deviceRoom) {
    const Clock::time_point start = Clock::now();
    const Bytes most = pool.mostObtainable(needed, wanted.shareable, minusOrZero(deviceRoom, pool.settings().headroom));
    lookTook_ = std::min<Clock::duration>(Clock::now() - start, std::chrono::milliseconds(10));
    return most;
  };
  if (pool.backend.kind == BackendKind::Host) return within(pool.counters().limitBytes);
  if (const Bytes underLimit = within(kLargestSize); underLimit < needed) return underLimit;

  Bytes reserved = pool.counters().reservedBytes;
  Bytes keptByOthers = 0;
  for (const PoolPtr& other : pool.othersOnDevice()) {
    const Counters count = other->counters();
    reserved += count.reservedBytes;
    keptByOthers += count.reservedBytes - count.releasableBytes;
  }
  keptByOthers = minusOrZero(keptByOthers, Swapper::sleepableBeside(pool));
  // Only other libraries and processes change this sum, so the driver is asked less often than the pools.
  if (Clock::now() >= nextDriverQuery_) {
    const std::optional<Bytes> free = pool.deviceFreeBytes();
    ourPartOfDevice_ = free ? std::optional(*free + reserved) : std::nullopt;
    nextDriverQuery_ = Clock::now() + std::min<Clock::duration>(waited() / 2, std::chrono::milliseconds(50));
  }
  return within(minusOrZero(ourPartOfDevice_.value_or(kLargestSize), keptByOthers));
}

}  // namespace cuda_allocator
