// ONNX Runtime has one allocator for a device, and does not say which session is calling it. But we create every thread
// that a session of ours works on, so the thread tells.
#pragma once

#include "onnxruntime/attached_pool.h"
#include "onnxruntime/session_api.h"

namespace cuda_allocator::ort {

class Work;

class SessionThreads {
 public:
  explicit SessionThreads(std::shared_ptr<AttachedPool> pool) : pool(std::move(pool)) {}

  // Null on a thread of a session that onnxruntime-node runs itself.
  static SessionThreads* current();
  void addThisThread();
  // Has the session's thread pools made here. This must outlive the session.
  void addThreadsOf(const SessionApi& api, SessionOptions* options);

  const std::shared_ptr<AttachedPool> pool;
  bool parallel = true;
  std::atomic<Work*> work = nullptr;  // that is under way
};

}  // namespace cuda_allocator::ort
