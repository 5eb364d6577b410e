#include "onnxruntime/refusals.h"

#include <set>

namespace cuda_allocator::ort {
namespace {

// A thread that never turns its event loop keeps only the latest.
constexpr std::size_t kMostWaiting = 64;

struct Feeds {
  std::mutex mutex;
  std::set<RefusalFeed*> all;
};

Feeds& feeds() {
  static Feeds& open = *new Feeds();
  return open;
}

std::atomic<std::uint32_t> lastId = 0;
thread_local std::optional<Refusal> last;

}  // namespace

void noteRefusal(const PoolPtr& pool, Bytes bytes) noexcept {
  Refusal& refusal = last.emplace(Refusal{.bytes = bytes, .pool = pool, .cause = std::current_exception()});
  try {
    try {
      throw;
    } catch (const OutOfMemory&) {
      if (!pool) return;
      refusal.stats = pool->stats();
      refusal.id = ++lastId;
      RefusalFeed::publish(refusal);
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): another cause, or no room for the notice
  }
}

std::optional<Refusal> takeLastRefusal() noexcept { return std::exchange(last, std::nullopt); }

RefusalFeed::RefusalFeed(std::function<void()> wake) : wake_(std::move(wake)) {
  const std::lock_guard lock(feeds().mutex);
  feeds().all.insert(this);
}

RefusalFeed::~RefusalFeed() {
  const std::lock_guard lock(feeds().mutex);
  feeds().all.erase(this);
}

std::deque<Refusal> RefusalFeed::take() {
  const std::lock_guard lock(feeds().mutex);
  return std::exchange(waiting_, {});
}

void RefusalFeed::publish(const Refusal& refusal) {
  const std::lock_guard lock(feeds().mutex);
  for (RefusalFeed* feed : feeds().all) {
    feed->waiting_.push_back(refusal);
    if (feed->waiting_.size() > kMostWaiting) feed->waiting_.pop_front();
    if (feed->waiting_.size() == 1) feed->wake_();
  }
}

}  // namespace cuda_allocator::ort
