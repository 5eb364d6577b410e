#include "onnxruntime/work.h"

namespace cuda_allocator::ort {
namespace {

struct Works {
  std::mutex mutex;  // also guards each one's failure
  std::list<Work*> oldestFirst;
};

Works& works() {
  static Works& all = *new Works();  // never destroyed: background threads outlive main
  return all;
}

thread_local Work* oldestOnThisThread = nullptr;

// Call inside a catch block.
Work::Failure describeFailure(const PoolPtr& pool, Bytes bytes) noexcept {
  Work::Failure failure{std::current_exception()};
  try {
    try {
      throw;
    } catch (const OutOfMemory&) {
      if (pool) failure.refusal = Refusal{bytes, pool, pool->stats()};
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): another cause, or no room for the figures
  }
  return failure;
}

}  // namespace

Work* Work::onThisThread() { return oldestOnThisThread; }

Work::Work(Kind kind, bool parallel, const Feed* caller, std::function<void()> interrupt)
    : kind(kind), parallel_(parallel), caller_(caller), interrupt_(std::move(interrupt)) {
  const std::lock_guard lock(works().mutex);
  position_ = works().oldestFirst.insert(works().oldestFirst.end(), this);
  if (!oldestOnThisThread) oldestOnThisThread = this;
}

Work::~Work() {
  const std::lock_guard lock(works().mutex);
  std::list<Work*>& all = works().oldestFirst;
  all.erase(position_);
  const auto next = std::ranges::find(all, thread_, &Work::thread_);
  oldestOnThisThread = next == all.end() ? nullptr : *next;
}

std::optional<Work::Failure> Work::failure() const {
  const std::lock_guard lock(works().mutex);
  return failure_;
}

void Work::noteStream(const PoolPtr& pool, const std::shared_ptr<Stream>& stream) {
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

void Work::fail(const PoolPtr& pool, Bytes bytes) noexcept {
  Work* own = onThisThread();
  Failure failure = describeFailure(pool, bytes);
  if (failure.refusal) Feed::publishRefusal(*failure.refusal, own ? own->caller_ : nullptr);
  const std::lock_guard lock(works().mutex);
  if (own && !(own->failure_ && own->failure_->wentBeyondLimit)) own->failure_ = std::move(failure);
}

bool Work::failLater(const PoolPtr& pool, Bytes bytes, bool othersMayBeParallel) noexcept {
  const std::lock_guard lock(works().mutex);
  const std::list<Work*>& all = works().oldestFirst;
  const Work* own = onThisThread();
  const bool unknown = !own && othersMayBeParallel;
  bool any = unknown;
  bool published = false;
  for (Work* work : all) {
    // One of ONNX Runtime's own threads could be serving any of those that are running.
    const Work* running = own ? own : *std::ranges::find(all, work->thread_, &Work::thread_);
    if (!(work->parallel_ || unknown) || work != running) continue;
    any = true;
    if (work->failure_ && work->failure_->wentBeyondLimit) continue;
    work->failure_ = describeFailure(pool, bytes);
    work->failure_->wentBeyondLimit = true;
    if (work->failure_->refusal && !std::exchange(published, true))
      Feed::publishRefusal(*work->failure_->refusal, work->caller_);
    if (work->interrupt_) work->interrupt_();
  }
  return any;
}

}  // namespace cuda_allocator::ort
