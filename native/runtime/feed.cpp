#include "runtime/feed.h"

#include <mutex>
#include <set>

namespace cuda_allocator {
namespace {

struct Feeds {
  std::mutex mutex;
  std::set<Feed*> all;
};

Feeds& feeds() {
  static Feeds& open = *new Feeds();  // never destroyed: background threads outlive main
  return open;
}

}  // namespace

Feed::Feed(std::function<void()> wake) : wake_(std::move(wake)) {
  const std::lock_guard lock(feeds().mutex);
  feeds().all.insert(this);
}

Feed::~Feed() {
  const std::lock_guard lock(feeds().mutex);
  feeds().all.erase(this);
}

Feed::Events Feed::take() {
  const std::lock_guard lock(feeds().mutex);
  return std::exchange(events_, {});
}

template <class Add>
void Feed::publish(const Feed* except, Add add) noexcept {
  try {
    const std::lock_guard lock(feeds().mutex);
    for (Feed* feed : feeds().all) {
      if (feed == except) continue;
      const bool first = feed->events_.released.empty() && feed->events_.refusals.empty();
      add(feed->events_);
      if (first) feed->wake_();
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): only the notice is lost
  }
}

void Feed::publishRelease(const Source& source, Bytes bytes) noexcept {
  publish(nullptr, [&](Events& events) { events.released[source] += bytes; });
}

void Feed::publishRefusal(const Refusal& refusal, const Feed* except) noexcept {
  constexpr std::size_t kMostWaiting = 64;  // for a thread that never turns its event loop
  publish(except, [&](Events& events) {
    events.refusals.push_back(refusal);
    if (events.refusals.size() > kMostWaiting) events.refusals.pop_front();
  });
}

}  // namespace cuda_allocator
