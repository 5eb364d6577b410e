#include "onnxruntime/session_threads.h"

#include <thread>

namespace cuda_allocator::ort {
namespace {

thread_local SessionThreads* sessionOfThisThread = nullptr;

// Null makes ONNX Runtime fail the load.
const ThreadHandle* createThread(void* session, void (*loop)(void*), void* argument) noexcept {
  try {
    return reinterpret_cast<const ThreadHandle*>(new std::thread([=] {
      static_cast<SessionThreads*>(session)->addThisThread();
      loop(argument);
    }));
  } catch (const std::exception&) {
    return nullptr;
  }
}

void joinThread(const ThreadHandle* handle) noexcept {
  const std::unique_ptr<std::thread> thread(reinterpret_cast<std::thread*>(const_cast<ThreadHandle*>(handle)));
  thread->join();
}

}  // namespace

SessionThreads* SessionThreads::current() { return sessionOfThisThread; }

void SessionThreads::addThisThread() { sessionOfThisThread = this; }

void SessionThreads::addThreadsOf(const SessionApi& api, SessionOptions* options) {
  api.check(api.SessionOptionsSetCustomCreateThreadFn(options, createThread));
  api.check(api.SessionOptionsSetCustomThreadCreationOptions(options, this));
  api.check(api.SessionOptionsSetCustomJoinThreadFn(options, joinThread));
}

}  // namespace cuda_allocator::ort
