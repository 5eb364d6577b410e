#include "backend/cuda_driver.h"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "backend/platform.h"

namespace cuda_allocator::cu {
namespace {

constexpr int kOldestVersion = 11020;

std::atomic<bool> exiting = false;
std::atomic<int> callsInFlight = 0;

struct ErrorInfo {
  const char* name;
  bool fatal;
};

ErrorInfo describe(Result result) {
  switch (result) {
#define CUDA_ALLOCATOR_CASE(name, value, fatal) \
  case value:                                   \
    return {"CUDA_ERROR_" #name, fatal};
    CUDA_ALLOCATOR_ERRORS(CUDA_ALLOCATOR_CASE)
#undef CUDA_ALLOCATOR_CASE
    default:
      return {"CUDA_ERROR_UNKNOWN", false};
  }
}

// Registered after cuInit, so it runs before the driver's own exit handler.
void stopCalling() {
  exiting = true;
  // A call may be waiting on GPU work that never ends, which must not stop the exit.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  while (callsInFlight > 0 && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

template <class Signature>
bool resolve(void* library, Function<Signature>& function) {
  function.address = reinterpret_cast<Signature*>(platform::findSymbol(library, function.name));
  return function.address != nullptr;
}

DriverState stateAfter(Result result) {
  switch (result) {
    case kStubLibrary:
      return DriverState::StubLibrary;
    case kNoDevice:
      return DriverState::NoDevice;
    case kDriverMismatch:
    case kCompatNotSupported:
      return DriverState::VersionMismatch;
    default:
      return DriverState::Broken;
  }
}

Driver load() {
  Driver loaded;
  const auto failed = [&](DriverState state, std::string problem) {
    loaded.state = state;
    loaded.problem = std::move(problem);
    return loaded;
  };
  const platform::OpenedLibrary library = platform::openLibrary(platform::Library::Cuda);
  if (!library.handle) return failed(library.missing ? DriverState::NoDriver : DriverState::Broken, library.error);
  loaded.library = library.handle;

  const char* lacking = nullptr;
#define CUDA_ALLOCATOR_REQUIRE(name, ...) lacking = resolve(library.handle, loaded.api.name) ? lacking : #name;
#define CUDA_ALLOCATOR_PREFER(name, ...) loaded.hasVirtualMemory &= resolve(library.handle, loaded.api.name);
  CUDA_ALLOCATOR_FUNCTIONS(CUDA_ALLOCATOR_REQUIRE)
  CUDA_ALLOCATOR_VIRTUAL_MEMORY_FUNCTIONS(CUDA_ALLOCATOR_PREFER)
#define CUDA_ALLOCATOR_TRY(name, ...) resolve(library.handle, loaded.api.name);
  CUDA_ALLOCATOR_LATER_FUNCTIONS(CUDA_ALLOCATOR_TRY)
#undef CUDA_ALLOCATOR_TRY
#undef CUDA_ALLOCATOR_REQUIRE
#undef CUDA_ALLOCATOR_PREFER
  if (lacking) return failed(DriverState::VersionMismatch, std::string("the driver has no ") + lacking);

  try {
    call(loaded.api.cuInit, 0U);
    std::atexit(stopCalling);
    call(loaded.api.cuDriverGetVersion, &loaded.version);
    call(loaded.api.cuDeviceGetCount, &loaded.deviceCount);
  } catch (const BackendError& error) {
    loaded.result = error.code;
    return failed(stateAfter(error.code), error.what());
  }
  if (loaded.version < kOldestVersion)
    return failed(DriverState::VersionMismatch, "the driver is older than CUDA 11.2");
  if (loaded.deviceCount == 0) return failed(DriverState::NoDevice, "the driver found no device");
  return loaded;
}

}  // namespace

const Driver& driver() {
  static const Driver& loaded = *new Driver(load());  // never destroyed: background threads outlive main
  return loaded;
}

const char* errorName(Result result) { return describe(result).name; }

BackendError makeError(Result result, const std::string& message) {
  const ErrorInfo info = describe(result);
  BackendError::Kind kind = result == kOutOfMemory ? BackendError::Kind::OutOfMemory : BackendError::Kind::Other;
  if (info.fatal) kind = BackendError::Kind::Fatal;
  return {kind, result, info.name, message};
}

void check(Result result, const char* function) {
  if (result == kSuccess) return;
  throw makeError(result,
                  std::string(function) + " failed with " + errorName(result) + " (" + std::to_string(result) + ")");
}

CallPermit::CallPermit() {
  ++callsInFlight;
  granted_ = !exiting;  // NOLINT(cppcoreguidelines-prefer-member-initializer): must follow the count
}

CallPermit::~CallPermit() { --callsInFlight; }

// This fails only for a bad argument or a dying driver, and then the next call says so.
RelaxedCapture::RelaxedCapture() { tryCall(api().cuThreadExchangeStreamCaptureMode, &mode_); }

RelaxedCapture::~RelaxedCapture() {
  if (mode_ != kCaptureModeRelaxed) tryCall(api().cuThreadExchangeStreamCaptureMode, &mode_);
}

CurrentContext::CurrentContext(Context context) { call(api().cuCtxPushCurrent_v2, context); }

CurrentContext::~CurrentContext() {
  Context popped = nullptr;
  tryCall(api().cuCtxPopCurrent_v2, &popped);
}

}  // namespace cuda_allocator::cu
