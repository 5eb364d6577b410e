// A session that we run ourselves. It has a thread, on which it loads, runs and is released, in that order.
#pragma once

#include "onnxruntime/run.h"
#include "onnxruntime/serial_thread.h"
#include "onnxruntime/work.h"

namespace cuda_allocator::ort {

class ThreadedSession {
 public:
  // Why a load or a run found no memory. Other failures are thrown.
  using Outcome = std::optional<Refusal>;

  ThreadedSession(Attached attached, const std::string& label, const Feed* caller);

  // Adds a task to the session's thread. It must not throw.
  void add(std::function<void()> task) { thread_.add(std::move(task)); }
  // These three are for such tasks. The first two wait for their turn, and keep it if they succeed.
  Outcome load(Use& use, const std::shared_ptr<ModelSettings>& settings);
  Outcome run(Use& use, Run& run);
  void release() { model_.reset(); }
  // Throws InvalidState once it has been released.
  const Model& model() const;

  const Attached attached;

 private:
  Outcome work(Work::Kind kind, Use& use, const std::function<void()>& action, const std::function<void()>& interrupt);

  const Feed* const caller_;
  SessionThreads threads_;
  std::optional<Bytes> lastRunBytes_;
  std::unique_ptr<Model> model_;
  SerialThread thread_;  // last, so that its tasks end before what they use
};

}  // namespace cuda_allocator::ort
