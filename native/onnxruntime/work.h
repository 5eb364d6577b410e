// A load or a run of a model, for as long as it is under way.
//
// A failed allocation throws through ONNX Runtime, and some CPU operators allocate inside a parallel loop, where that
// crashes the process. Nothing tells such an allocation from others. So while a session with several threads is at
// work, what does not fit a host pool is served beyond its limit, and the work is failed as soon as that is safe.
#pragma once

#include <list>

#include "onnxruntime/refusals.h"

namespace cuda_allocator::ort {

class Work {
 public:
  // Make it on the thread that will do the work, which takes its works in that order. `interrupt` is called on any.
  explicit Work(bool parallel, std::function<void()> interrupt = nullptr);
  ~Work();
  Work(const Work&) = delete;
  Work& operator=(const Work&) = delete;

  // The first request that was served beyond the limit, if any was.
  std::optional<Refusal> failure() const;

  // False on ONNX Runtime's own threads, and on a thread that has attach()'s options but never called it.
  static bool anyOnThisThread();
  // For a request that does not fit. Returns false if it is safe to throw. Otherwise `refuse` notes a refusal, unless
  // the work has failed already. `othersMayBeParallel` is about the sessions that have no Work.
  static bool failLater(const std::function<void()>& refuse, bool othersMayBeParallel) noexcept;

 private:
  const bool parallel_;
  const std::function<void()> interrupt_;
  const std::thread::id thread_ = std::this_thread::get_id();
  std::list<Work*>::iterator position_;
  std::optional<Refusal> failure_;
};

}  // namespace cuda_allocator::ort
