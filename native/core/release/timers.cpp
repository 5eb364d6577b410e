#include "core/release/timers.h"

#include "core/support/poller.h"

namespace cuda_allocator {

void Timers::start() noexcept {
  watchIdleness();
  watchHeadroom();
  if (state_.lock()->settings.sleepAfter.has_value()) owner_.watchForSleep();
}

// The driver does not announce that others have allocated, so a pool with headroom to keep looks now and then.
void Timers::watchHeadroom() noexcept {
  static constexpr Poller::Delay kPeriod = std::chrono::milliseconds(100);
  const auto needed = [this] {
    const auto state = state_.lock();
    return state->settings.headroom > 0 && state->accounts.grantedBytes() > 0;
  };
  if (watchingHeadroom_ || !needed() || watchingHeadroom_.exchange(true)) return;
  try {
    auto task = [this, needed, weak = owner_.lifetime()]() -> std::optional<Poller::Delay> {
      const std::shared_ptr<void> pool = weak.lock();
      if (!pool) return std::nullopt;
      maintenance_.keepHeadroom();
      if (needed()) return kPeriod;
      watchingHeadroom_ = false;
      watchHeadroom();  // for a miss that has just found this task running
      return std::nullopt;
    };
    Poller::background().add(std::move(task), kPeriod);
  } catch (const std::exception&) {
    watchingHeadroom_ = false;
  }
}

// Idleness is read off the counters from the background, so that a hit need not look at a clock.
void Timers::watchIdleness() noexcept {
  using std::chrono::milliseconds;
  static std::atomic<std::uint64_t> lastTimer = 0;
  if (idleTimer_ != 0) return;
  const Poller::Delay timeout = state_.lock()->settings.idleTimeout;
  if (timeout == Poller::Delay::zero()) return;
  const Counters atStart = state_.lock()->counters();
  const std::uint64_t id = ++lastTimer;
  if (std::uint64_t none = 0; atStart.reservedBytes == 0 || !idleTimer_.compare_exchange_strong(none, id)) return;

  const auto period = std::clamp<Poller::Delay>(timeout / 8, milliseconds(1), milliseconds(1000));
  auto task = [this, weak = owner_.lifetime(), id, timeout, period, allocs = atStart.allocs,
               since = Poller::Clock::now(), emptiedAt = kUnlimited]() mutable -> std::optional<Poller::Delay> {
    const std::shared_ptr<void> pool = weak.lock();
    if (!pool || idleTimer_ != id) return std::nullopt;
    const Counters count = state_.lock()->counters();
    if (count.reservedBytes == 0 || state_.lock()->settings.idleTimeout != timeout) {
      std::uint64_t own = id;
      idleTimer_.compare_exchange_strong(own, 0);
      watchIdleness();  // for a miss that has just found this timer running
      return std::nullopt;
    }
    if (std::exchange(allocs, count.allocs) != count.allocs) since = Poller::Clock::now();
    const std::uint64_t activity = count.allocs + count.frees + count.collected;
    if (Poller::Clock::now() - since >= timeout && activity != emptiedAt) {
      maintenance_.emptyCacheLater();
      emptiedAt = activity;
      maintenance_.workOnce();  // the pool's own task may be blocked in the driver
    }
    return period;
  };
  try {
    Poller::background().add(std::move(task), period);
  } catch (const std::exception&) {
    idleTimer_ = 0;
  }
}

}  // namespace cuda_allocator
