// A load or a run of a model, for as long as it is under way. It learns what ONNX Runtime's allocator interface has no
// place for: why a request failed, and when its streams are done.
//
// A failed allocation throws through ONNX Runtime, and some CPU operators allocate inside a parallel loop, where that
// crashes the process. Nothing tells such an allocation from others. So while a session with several threads is at
// work, what does not fit a host pool is served beyond its limit, and the work is failed as soon as that is safe.
#pragma once

#include "onnxruntime/session_threads.h"
#include "runtime/feed.h"
#include "runtime/use.h"

namespace cuda_allocator::ort {

class Work {
 public:
  enum class Kind : std::uint8_t {
    Load,  // what it allocates is mostly the model's weights
    Run,
  };
  struct Failure {
    std::exception_ptr cause;
    std::optional<Refusal> refusal;  // if the cause is a shortage
    bool gaveWay = false;            // to another run, and is to be tried again
  };

  // `caller` is the feed of the thread that will be given its failure. `interrupt` is called on any thread.
  Work(SessionThreads& session, Kind kind, Use& use, const Feed* caller, std::function<void()> interrupt);
  ~Work() { session_.work = nullptr; }
  Work(const Work&) = delete;
  Work& operator=(const Work&) = delete;

  // Null between a session's loads and runs, and for a session that onnxruntime-node runs itself.
  static Work* current();

  // Of what it allocates.
  const SharedLabel& label() const { return kind_ == Kind::Load ? session_.weightsLabel : session_.scratchLabel; }
  // Waits for memory while there is any to wait for. Throws as a pool does, or RunShortage::GaveWay.
  Block* allocate(ManagedPool& pool, Bytes bytes, const std::shared_ptr<Stream>& stream);
  void noteFreed(Bytes size) noexcept { use_.noteAllocated(-static_cast<std::int64_t>(size)); }
  void noteReads(const ManagedPool& other) { use_.noteReads(other); }
  void noteStream(const PoolPtr& pool, const std::shared_ptr<Stream>& stream);
  // For a run that has returned with its streams idle. What it has freed can then serve any stream.
  void shareStreams() noexcept;

  // Call inside the catch block of a request that failed. `pool` is null if none could be opened. With `goesOn`, the
  // request is served beyond the limit.
  static void fail(const PoolPtr& pool, Bytes bytes, bool goesOn = false) noexcept;
  std::optional<Failure> failure();
  bool wentBeyondLimit() const { return wentBeyondLimit_; }

 private:
  SessionThreads& session_;
  const Kind kind_;
  Use& use_;
  const Feed* const caller_;
  const std::function<void()> interrupt_;
  std::atomic<bool> wentBeyondLimit_ = false;

  std::mutex mutex_;
  std::optional<Failure> failure_;
  std::vector<std::pair<PoolPtr, std::shared_ptr<Stream>>> streams_;
};

}  // namespace cuda_allocator::ort
