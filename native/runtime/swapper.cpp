#include "runtime/swapper.h"

namespace cuda_allocator {
namespace {

constexpr Poller::Delay kLookAgain = std::chrono::milliseconds(2);
constexpr std::chrono::milliseconds kAfterFailedWake(50);
constexpr std::chrono::seconds kAfterFailedSleep(1);

thread_local unsigned patience = 0;

UseQueue& useQueue() { return UseQueue::instance(); }

Bytes keptBy(const std::vector<PoolPtr>& pools) {
  Bytes kept = 0;
  for (const PoolPtr& pool : pools) {
    const Counters count = pool->counters();
    kept += count.reservedBytes - count.releasableBytes;
  }
  return kept;
}

// Runs `swap` without the lock. No use of the pool begins meanwhile.
template <class Swap>
std::exception_ptr swapping(ManagedPool& pool, UseQueue::Lock& lock, Swap swap) noexcept {
  std::exception_ptr failure;
  pool.usage.swapping = true;
  lock.unlock();
  try {
    swap();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  lock.lock();
  pool.usage.swapping = false;
  useQueue().memoryChanges++;
  useQueue().changed.notify_all();
  return failure;
}

bool isShortage(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const OutOfMemory&) {
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace

Swapper::Patience::Patience() { patience++; }
Swapper::Patience::~Patience() { patience--; }

// The least recently used first.
std::vector<PoolPtr> Swapper::maySleep(const std::vector<PoolPtr>& pools) {
  std::vector<PoolPtr> idle;
  for (const PoolPtr& pool : pools) {
    const PoolUsage& usage = pool->usage;
    if (!pool->sleepsByItself() || usage.active > 0 || usage.swapping) continue;
    if (pool->closed() || pool->counters().reservedBytes == 0 || UseQueue::Clock::now() < usage.nextSwapTry) continue;
    UseQueue::noteActivity(*pool);
    if (patience == 0 || !UseQueue::hasJustBeenUsed(*pool) || UseQueue::turnIsOver(*pool)) idle.push_back(pool);
  }
  std::ranges::sort(idle, {}, [](const PoolPtr& pool) { return pool->usage.lastUse; });
  return idle;
}

// Returns whether it slept.
bool Swapper::sleep(const PoolPtr& pool, Lock& lock) {
  PoolUsage& usage = pool->usage;
  const bool interrupted = usage.begun > 0 || UseQueue::hasJustBeenUsed(*pool);
  bool slept = false;
  if (swapping(*pool, lock, [&] { slept = pool->relocator().sleepOnceQuiet(false); }))
    usage.nextSwapTry = UseQueue::Clock::now() + kAfterFailedSleep;
  if (slept) usage.interruptions = interrupted ? usage.interruptions + 1 : 0;
  useQueue().admit();
  serveWakes(*pool);
  return slept;
}

Bytes Swapper::sleepableBeside(const ManagedPool& pool) {
  const std::vector<PoolPtr> others = pool.othersOnDevice();
  const Lock lock(useQueue().mutex);
  return keptBy(maySleep(others));
}

Bytes Swapper::makeRoomFor(const ManagedPool& pool, Bytes wanted) {
  std::vector<PoolPtr> others = pool.othersOnDevice();
  const std::vector<PoolPtr> keptAlive = others;  // beyond the lock
  Lock lock(useQueue().mutex);
  Bytes given = 0;
  while (given < wanted) {
    const std::vector<PoolPtr> idle = maySleep(others);
    // A caller that can wait may get the rest later.
    if (idle.empty() || (patience == 0 && given + keptBy(idle) < wanted)) break;
    const Bytes held = idle.front()->counters().reservedBytes;
    given += sleep(idle.front(), lock) ? held : 0;
    std::erase(others, idle.front());
  }
  return given;
}

std::optional<Bytes> Swapper::roomFor(ManagedPool& pool, const std::vector<PoolPtr>& others) {
  const std::optional<Bytes> free = pool.deviceFreeBytes();
  if (!free || pool.backend.kind == BackendKind::Host) return std::nullopt;
  Bytes room = *free + pool.counters().reservedBytes;
  for (const PoolPtr& other : others) room += other->counters().releasableBytes;
  return minusOrZero(room, pool.settings().headroom);
}

void Swapper::startTimer(const PoolPtr& pool) noexcept {
  if (!pool->sleepsByItself() || pool->usage.timerRuns) return;
  try {
    Poller::background().add([weak = std::weak_ptr(pool)]() -> Next {
      const PoolPtr alive = weak.lock();
      return alive ? sleepIfDue(alive) : std::nullopt;
    });
    pool->usage.timerRuns = true;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the end of the next use tries again
  }
}

Swapper::Next Swapper::sleepIfDue(const PoolPtr& pool) {
  using std::chrono::milliseconds;
  Lock lock(useQueue().mutex);
  PoolUsage& usage = pool->usage;
  const Poller::Delay after = pool->settings().sleepAfter.value_or(Poller::Delay::max());
  usage.timerRuns = after != Poller::Delay::max() && !pool->closed() && (usage.swapping || !pool->asleep());
  if (!usage.timerRuns) return std::nullopt;
  UseQueue::noteActivity(*pool);
  const bool due = UseQueue::Clock::now() >= std::max(usage.lastUse + after, usage.nextSwapTry);
  // A pool that cannot sleep can still give back its cache.
  if (due && usage.begun == 0 && !usage.swapping && !sleep(pool, lock)) {
    lock.unlock();
    pool->maintenance().emptyCacheLater();
  }
  return std::clamp<Poller::Delay>(after / 8, milliseconds(1), milliseconds(1000));
}

void Swapper::serveWakes(const ManagedPool& pool) noexcept {
  const Use* first = firstToWake(pool);
  if (!first || useQueue().deviceOf(pool).servesWakes) return;
  try {
    Poller::background().add([sameDevice = first->pool]() -> Next {
      try {
        return serveNextWake(*sameDevice);
      } catch (const std::bad_alloc&) {
        return kLookAgain;
      }
    });
    useQueue().deviceOf(pool).servesWakes = true;
  } catch (const std::exception&) {
    while (Use* use = firstToWake(pool)) useQueue().fail(*use, std::current_exception());
  }
}

// A use within another goes first, as those before it may be waiting for that other to end.
Use* Swapper::firstToWake(const ManagedPool& sameDevice, const ManagedPool* only) {
  Use* first = nullptr;
  for (Use* use : useQueue().waiting()) {
    if (!use->pool->sharesMemoryWith(sameDevice) || (only && use->pool.get() != only)) continue;
    if (!UseQueue::needsWake(*use)) continue;
    if (useQueue().holdsUpUseOf(*use, nullptr)) return use;
    if (!first) first = use;
  }
  return first;
}

// Each call takes one step: a sleep, a wake, or a look.
Swapper::Next Swapper::serveNextWake(const ManagedPool& sameDevice) {
  const Patience patient;
  PoolPtr pool;  // these two outlive the lock
  std::vector<PoolPtr> others = ManagedPool::all();
  const std::vector<PoolPtr> keptAlive = others;
  Lock lock(useQueue().mutex);
  useQueue().admit();
  const Use* first = firstToWake(sameDevice);
  useQueue().deviceOf(sameDevice).servesWakes = first != nullptr;
  if (!first) return std::nullopt;
  pool = first->pool;
  std::erase_if(others, [&](const PoolPtr& other) { return other == pool || !other->sharesMemoryWith(*pool); });
  if (pool->usage.swapping || UseQueue::Clock::now() < pool->usage.nextSwapTry) return kLookAgain;

  const bool canNeverFit = pool->absentBytes() > pool->counters().limitBytes;
  if (!canNeverFit && !hasRoomToWake(pool, others, true, lock)) {
    if (const std::vector<PoolPtr> idle = maySleep(others); !idle.empty())
      return sleep(idle.front(), lock) ? Poller::Delay::zero() : kLookAgain;
    const bool fitsAtLeast = hasRoomToWake(pool, others, false, lock);
    Use* use = firstToWake(sameDevice, pool.get());
    if (!use || useQueue().anotherWillSleep(*use, others)) return kLookAgain;
    use->drainsRuns_ = !fitsAtLeast && othersMayMakeRoom(*use, others);
    if (use->drainsRuns_) return kLookAgain;
  }
  if (!pool->usage.swapping && firstToWake(sameDevice, pool.get())) wake(pool, others, lock);
  return Poller::Delay::zero();
}

// `toWork`, there must also be room for a run: its own, or one of a pool that is in its turn.
bool Swapper::hasRoomToWake(const PoolPtr& pool, const std::vector<PoolPtr>& others, bool toWork, Lock& lock) {
  Bytes scratch = toWork ? pool->swapFigures().scratch : 0;
  for (const PoolPtr& other : others) {
    const bool isBusy = other->usage.active > 0 || UseQueue::hasJustBeenUsed(*other);
    if (toWork && isBusy && !other->asleep()) scratch = std::max(scratch, other->swapFigures().scratch);
  }
  lock.unlock();
  const std::optional<Bytes> room = roomFor(*pool, others);
  lock.lock();
  return !room || pool->absentBytes() + roundUp(scratch, policy::kSmallestPage) <= *room;
}

bool Swapper::othersMayMakeRoom(const Use& use, const std::vector<PoolPtr>& others) {
  const auto onDevice = [&](const Use* run) { return run->pool->sharesMemoryWith(*use.pool); };
  return std::ranges::any_of(useQueue().runs(), onDevice) || useQueue().anotherWillSleep(use, others);
}

void Swapper::wake(const PoolPtr& pool, const std::vector<PoolPtr>& others, Lock& lock) {
  const std::uint64_t changes = useQueue().memoryChanges + 1;  // with its own
  const std::exception_ptr failure = swapping(*pool, lock, [&] { pool->relocator().wake(); });
  // Another pool may have made room just too late for that try.
  const bool hasRoomNow = failure && useQueue().memoryChanges != changes && hasRoomToWake(pool, others, false, lock);
  PoolUsage& usage = pool->usage;
  if (!failure) usage.turnBegan = usage.lastUse = UseQueue::Clock::now();
  while (Use* use = failure ? firstToWake(*pool, pool.get()) : nullptr) {
    const bool mayFitLater = isShortage(failure) && pool->absentBytes() <= pool->counters().limitBytes;
    if (mayFitLater && (hasRoomNow || othersMayMakeRoom(*use, others))) {
      use->drainsRuns_ = true;
      usage.nextSwapTry = UseQueue::Clock::now() + kAfterFailedWake;
      break;
    }
    useQueue().fail(*use, failure);
  }
  useQueue().admit();
}

}  // namespace cuda_allocator
