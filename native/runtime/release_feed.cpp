#include "runtime/release_feed.h"

#include <set>

namespace cuda_allocator {
namespace {

struct Feeds {
  std::mutex mutex;
  std::set<ReleaseFeed*> all;
};

Feeds& feeds() {
  static Feeds& open = *new Feeds();
  return open;
}

}  // namespace

ReleaseFeed::ReleaseFeed(std::function<void()> wake) : wake_(std::move(wake)) {
  const std::lock_guard lock(feeds().mutex);
  feeds().all.insert(this);
}

ReleaseFeed::~ReleaseFeed() {
  const std::lock_guard lock(feeds().mutex);
  feeds().all.erase(this);
}

ReleaseFeed::Totals ReleaseFeed::take() {
  const std::lock_guard lock(feeds().mutex);
  return std::exchange(totals_, {});
}

void ReleaseFeed::publish(const Source& source, Bytes bytes) noexcept {
  try {
    const std::lock_guard lock(feeds().mutex);
    for (ReleaseFeed* feed : feeds().all) {
      const bool first = feed->totals_.empty();
      feed->totals_[source] += bytes;
      if (first) feed->wake_();
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): only the notice is lost
  }
}

}  // namespace cuda_allocator
