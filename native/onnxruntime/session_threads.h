// ONNX Runtime has one allocator for a device, and does not say which session is calling it. But we create every thread
// that a session of ours works on, so the thread tells.
#pragma once

#include "onnxruntime/attached_pool.h"
#include "onnxruntime/session_api.h"
#include "runtime/labelled_buffer.h"

namespace cuda_allocator::ort {

class Work;

class SessionThreads {
 public:
  SessionThreads(std::shared_ptr<AttachedPool> pool, const std::string& model)
      : pool(std::move(pool)),
        weightsLabel(std::make_shared<std::string>(model + " weights")),
        scratchLabel(std::make_shared<std::string>(model + " scratch")),
        outputsLabel(model + " outputs") {}

  // Null on a thread of a session that onnxruntime-node runs itself.
  static SessionThreads* current();
  void addThisThread();
  // Has the session's thread pools made here. This must outlive the session.
  void addThreadsOf(const SessionApi& api, SessionOptions* options);

  const std::shared_ptr<AttachedPool> pool;
  const SharedLabel weightsLabel, scratchLabel;
  const std::string outputsLabel;
  bool parallel = true;
  std::atomic<Work*> work = nullptr;  // that is under way
};

}  // namespace cuda_allocator::ort
