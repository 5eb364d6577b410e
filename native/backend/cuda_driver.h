// Loads the CUDA driver, and is the only door into it.
#pragma once

#include <optional>
#include <string>

#include "backend/backend.h"
#include "backend/cuda_api.h"

namespace cuda_allocator::cu {

enum class DriverState : std::uint8_t { Ready, NoDriver, StubLibrary, NoDevice, VersionMismatch, Broken };

struct Driver {
  DriverState state = DriverState::Ready;
  std::string problem;
  Result result = kSuccess;  // of the call that failed, if one did
  int version = 0;
  int deviceCount = 0;
  bool hasVirtualMemory = true;
  void* library = nullptr;
  Api api;
};

// Loads and initialises the driver on first use.
const Driver& driver();
inline const Api& api() { return driver().api; }

const char* errorName(Result result);
BackendError makeError(Result result, const std::string& message);
void check(Result result, const char* function);

// Held across each driver call. Once the process is exiting none begins, as the driver may be gone.
class CallPermit {
 public:
  CallPermit();
  ~CallPermit();
  CallPermit(const CallPermit&) = delete;
  CallPermit& operator=(const CallPermit&) = delete;
  explicit operator bool() const { return granted_; }

 private:
  bool granted_;
};

template <class Signature, class... Arguments>
Result tryCall(const Function<Signature>& function, Arguments... arguments) noexcept {
  const CallPermit permit;
  return permit ? function.address(arguments...) : kDeinitialized;
}

template <class Signature, class... Arguments>
void call(const Function<Signature>& function, Arguments... arguments) {
  check(tryCall(function, arguments...), function.name);
}

// Makes this thread's calls harmless to graph captures that they do not touch.
class RelaxedCapture {
 public:
  RelaxedCapture();
  ~RelaxedCapture();
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  int mode_ = kCaptureModeRelaxed;
};

// Makes a context current, then restores the previous one.
class CurrentContext {
 public:
  explicit CurrentContext(Context context);
  ~CurrentContext();
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;
};

// Makes a context current and relaxes the capture mode, then restores both.
class ContextScope {
 public:
  explicit ContextScope(Context context) : current_(context) {}

 private:
  CurrentContext current_;
  RelaxedCapture relaxed_;
};

}  // namespace cuda_allocator::cu
