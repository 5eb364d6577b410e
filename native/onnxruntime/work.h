// A load or a run of a model, for as long as it is under way. It learns what ONNX Runtime's allocator interface has no
// place for: why a request failed, and when its streams are done.
//
// A failed allocation throws through ONNX Runtime, and some CPU operators allocate inside a parallel loop, where that
// crashes the process. Nothing tells such an allocation from others. So while a session with several threads is at
// work, what does not fit a host pool is served beyond its limit, and the work is failed as soon as that is safe.
#pragma once

#include <list>

#include "runtime/feed.h"
#include "runtime/managed_pool.h"

namespace cuda_allocator::ort {

class Work {
 public:
  struct Failure {
    std::exception_ptr cause;
    std::optional<Refusal> refusal;  // if the cause is a shortage
    bool wentBeyondLimit = false;
  };

  enum class Kind : std::uint8_t {
    Load,  // what it allocates is mostly the model's weights
    Other,
  };

  // Make it on the thread that will do the work, which takes its works in that order. `caller` is the feed of the
  // thread that will be given its failure. `interrupt` is called on any thread.
  Work(Kind kind, bool parallel, const Feed* caller, std::function<void()> interrupt = nullptr);
  ~Work();
  Work(const Work&) = delete;
  Work& operator=(const Work&) = delete;

  std::optional<Failure> failure() const;
  // For a run that has returned with its streams idle. What it has freed can then serve any stream.
  void shareStreams() noexcept;

  // Null on ONNX Runtime's own threads, and on a thread that has attach()'s options but never called it.
  static Work* onThisThread();
  void noteStream(const PoolPtr& pool, const std::shared_ptr<Stream>& stream);

  // Call these inside the catch block of a request that failed. `pool` is null if none could be opened.
  static void fail(const PoolPtr& pool, Bytes bytes) noexcept;
  // Does nothing, and returns false, if it is safe to throw. `othersMayBeParallel` is about the sessions that have no
  // Work.
  static bool failLater(const PoolPtr& pool, Bytes bytes, bool othersMayBeParallel) noexcept;

  const Kind kind;

 private:
  const bool parallel_;
  const Feed* const caller_;
  const std::function<void()> interrupt_;
  const std::thread::id thread_ = std::this_thread::get_id();
  std::list<Work*>::iterator position_;
  std::optional<Failure> failure_;
  std::vector<std::pair<PoolPtr, std::shared_ptr<Stream>>> streams_;
};

}  // namespace cuda_allocator::ort
