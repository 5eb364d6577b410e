#include "onnxruntime/work.h"

#include "onnxruntime/attach.h"
#include "runtime/run_shortage.h"

namespace cuda_allocator::ort {
namespace {

// Call inside a catch block.
Work::Failure describeFailure(const PoolPtr& pool, Bytes bytes) noexcept {
  Work::Failure failure{std::current_exception()};
  try {
    try {
      throw;
    } catch (const RunShortage::GaveWay&) {
      failure.gaveWay = true;
    } catch (const OutOfMemory&) {
      if (pool) failure.refusal = Refusal{bytes, pool, pool->stats(), sessionBuffersIn(*pool)};
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): another cause, or no room for the figures
  }
  return failure;
}

}  // namespace

Work::Work(SessionThreads& session, Kind kind, Use& use, const Feed* caller, std::function<void()> interrupt)
    : session_(session), kind_(kind), use_(use), caller_(caller), interrupt_(std::move(interrupt)) {
  session_.work = this;
}

Work* Work::current() { return SessionThreads::current() ? SessionThreads::current()->work.load() : nullptr; }

Block* Work::allocate(ManagedPool& pool, Bytes bytes, const std::shared_ptr<Stream>& stream) {
  const auto take = [&] {
    return kind_ == Kind::Load ? pool.allocateLasting(bytes, stream, *label())
                               : pool.allocateScratch(bytes, stream, *label());
  };
  // Work that has gone beyond the limit is only on its way to failing.
  Block* block = wentBeyondLimit_ ? take() : RunShortage::serve(use_, pool, bytes, take);
  use_.noteAllocated(static_cast<std::int64_t>(block->size));
  return block;
}

void Work::noteStream(const PoolPtr& pool, const std::shared_ptr<Stream>& stream) {
  const std::lock_guard lock(mutex_);
  const auto same = [&](const auto& known) { return known.first == pool && known.second == stream; };
  if (std::ranges::none_of(streams_, same)) streams_.emplace_back(pool, stream);
}

void Work::shareStreams() noexcept {
  try {
    for (const auto& [pool, stream] : std::exchange(streams_, {})) {
      stream->noteIdle();
      pool->shareCacheOf(*stream);
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a miss finds the memory later
  }
}

void Work::fail(const PoolPtr& pool, Bytes bytes, bool goesOn) noexcept {
  Work* work = current();
  if (work && work->wentBeyondLimit_) return;
  Failure failure = describeFailure(pool, bytes);
  if (failure.refusal) Feed::publishRefusal(*failure.refusal, work ? work->caller_ : nullptr);
  if (!work) return;
  const std::lock_guard lock(work->mutex_);
  work->failure_ = std::move(failure);
  work->wentBeyondLimit_ = goesOn;
  if (goesOn && work->interrupt_) work->interrupt_();
}

std::optional<Work::Failure> Work::failure() {
  const std::lock_guard lock(mutex_);
  return failure_;
}

}  // namespace cuda_allocator::ort
