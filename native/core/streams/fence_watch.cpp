#include "core/streams/fence_watch.h"

#include <algorithm>

#include "core/support/poller.h"

namespace cuda_allocator {

FenceWatch::FenceWatch(Fence fence, Done done) {
  static constexpr Poller::Delay kSoonest(128);
  static constexpr Poller::Delay kLatest(1024);
  watched_->fence = std::move(fence);
  watched_->done = std::move(done);
  auto look = [watched = watched_, start = Poller::Clock::now()]() -> std::optional<Poller::Delay> {
    const std::lock_guard lock(watched->mutex);
    const auto& [stream, ticket] = watched->fence;
    if (!stream) return std::nullopt;
    std::exception_ptr failure;
    try {
      // Short waits are seen soon, and long ones cost next to nothing.
      const auto waited = std::chrono::duration_cast<Poller::Delay>(Poller::Clock::now() - start);
      if (!stream->reached(ticket)) return std::clamp(waited / 2, kSoonest, kLatest);
    } catch (const BackendError&) {
      failure = std::current_exception();
    }
    watched->done(failure);
    return std::nullopt;
  };
  Poller::forPromises().add(std::move(look), kSoonest);
}

FenceWatch::~FenceWatch() {
  const std::lock_guard lock(watched_->mutex);
  watched_->fence = {};
  watched_->done = nullptr;
}

}  // namespace cuda_allocator
