#include "core/maintenance.h"

#include <algorithm>

#include "core/support/poller.h"

namespace cuda_allocator {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

// A miss does the same work by itself, so the background need not hurry and compete with it.
constexpr microseconds kFirstLook(2048);
constexpr microseconds kLongestPause = milliseconds(20);
constexpr microseconds kHeadroomPeriod = milliseconds(100);

std::atomic<std::uint64_t> lastTimer = 0;

}  // namespace

void Maintenance::wake() noexcept {
  if (state_.exchange(State::Woken) != State::Asleep) return;
  try {
    auto task = [this, pool = owner_.lifetime().lock(), delay = kFirstLook]() mutable -> std::optional<microseconds> {
      if (!chores_.workOnce()) return delay = std::min(delay * 2, kLongestPause);
      if (State dozing = State::Dozing; state_.compare_exchange_strong(dozing, State::Asleep)) return std::nullopt;
      state_ = State::Dozing;
      return delay = kFirstLook * 2;
    };
    Poller::forReleases().add(std::move(task), kFirstLook);
  } catch (const std::exception&) {
    state_ = State::Asleep;  // the next miss or emptyCache() does the work
  }
}

void Maintenance::watch() noexcept {
  watchIdleness();
  watchHeadroom();
}

// The driver does not announce that others have allocated, so a pool with headroom to keep looks now and then.
void Maintenance::watchHeadroom() noexcept {
  const auto needed = [this] { return chores_.settings().headroom > 0 && chores_.counters().reservedBytes > 0; };
  if (watchingHeadroom_ || !needed() || watchingHeadroom_.exchange(true)) return;
  auto task = [this, needed, weak = owner_.lifetime()]() -> std::optional<microseconds> {
    const std::shared_ptr<void> pool = weak.lock();
    if (!pool) return std::nullopt;
    chores_.keepHeadroom();
    if (needed()) return kHeadroomPeriod;
    watchingHeadroom_ = false;
    watchHeadroom();  // for a miss that has just found this task running
    return std::nullopt;
  };
  try {
    Poller::forReleases().add(std::move(task), kHeadroomPeriod);
  } catch (const std::exception&) {
    watchingHeadroom_ = false;
  }
}

// Idleness is read off the counters from the background, so that a hit need not look at a clock.
void Maintenance::watchIdleness() noexcept {
  if (timer_ != 0) return;
  const microseconds timeout = chores_.settings().idleTimeout;
  if (timeout == microseconds::zero()) return;
  const Counters atStart = chores_.counters();
  const std::uint64_t id = ++lastTimer;
  if (std::uint64_t none = 0; atStart.reservedBytes == 0 || !timer_.compare_exchange_strong(none, id)) return;

  const microseconds period = std::clamp<microseconds>(timeout / 8, milliseconds(1), milliseconds(1000));
  auto task = [this, weak = owner_.lifetime(), id, timeout, period, allocs = atStart.allocs,
               since = Poller::Clock::now(), emptiedAt = kUnlimited]() mutable -> std::optional<microseconds> {
    const std::shared_ptr<void> pool = weak.lock();
    if (!pool || timer_ != id) return std::nullopt;
    const Counters count = chores_.counters();
    if (count.reservedBytes == 0 || chores_.settings().idleTimeout != timeout) {
      std::uint64_t own = id;
      timer_.compare_exchange_strong(own, 0);
      watchIdleness();  // for a miss that has just found this timer running
      return std::nullopt;
    }
    if (std::exchange(allocs, count.allocs) != count.allocs) since = Poller::Clock::now();
    const std::uint64_t activity = count.allocs + count.frees + count.collected;
    if (Poller::Clock::now() - since >= timeout && activity != emptiedAt) {
      chores_.emptyCacheLater();
      emptiedAt = activity;
    }
    return period;
  };
  try {
    Poller::forReleases().add(std::move(task), period);
  } catch (const std::exception&) {
    timer_ = 0;
  }
}

}  // namespace cuda_allocator
