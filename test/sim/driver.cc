#include "driver.h"

#include <thread>

namespace sim {
namespace {

bool initialized = false;
bool exited = false;

bool isSticky(int code) { return endsProcess(code) || code == 710; }

// A sticky fault hits the current context, or else the first that is alive.
int faultedDevice() {
  if (topDevice() >= 0) return topDevice();
  for (int device = 0; device < kMaxDevices; ++device) {
    if (usageOf(device).contextRefs > 0) return device;
  }
  return 0;
}

bool actsOnMemory(std::string_view name) {
  return name == "cuMemAlloc_v2" || name == "cuMemFree_v2" || name == "cuMemCreate" || name == "cuMemMap" ||
         name == "cuMemSetAccess" || name == "cuMemUnmap" || name == "cuMemRelease" || name == "cuMemsetD8Async";
}

CUresult injectedFault(const char* name) {
  CUresult code = CUDA_SUCCESS;
  for (Fault& fault : ledger().faults) {
    if (fault.times == 0 || (!fault.name.empty() && fault.name != name)) continue;
    if (fault.skip > 0) {
      --fault.skip;
    } else if (!code) {
      if (fault.times > 0) --fault.times;
      ledger().faultFired = true;
      code = fault.code;
    }
  }
  if (isSticky(code)) poison(faultedDevice(), code);
  return code;
}

CUresult attempt(unsigned traits, const std::function<CUresult()>& body) {
  try {
    if (traits & kNeedsContext) currentDevice();
    if ((traits & kSeesStickyError) && topDevice() >= 0) checkHealth(topDevice());
    if (traits & kUnsafeInCapture) captures().checkUnsafeCall();
    return body();
  } catch (const Failure& failure) {
    return failure.code;
  }
}

}  // namespace

std::unique_lock<std::mutex> lockDriver() {
  std::unique_lock lock(driverMutex());
  scheduler().runDueTimers();
  return lock;
}

void initialize() {
  if (std::exchange(initialized, true)) return;
  std::atexit([] {
    const std::lock_guard lock(driverMutex());
    exited = true;
  });
}

bool endsProcess(int code) {
  return code == 226 || code == 700 || code == 702 || (code >= 714 && code <= 719) || code == 721 || code == 810 ||
         code == 911;
}

void poison(int faulted, CUresult code) {
  for (int device = 0; device < kMaxDevices; ++device) {
    if (device != faulted && !endsProcess(code)) continue;
    if (!deviceAt(device).stickyError) deviceAt(device).stickyError = code;
    scheduler().abandon(device, code);
  }
}

void countHostWait() {
  if (!thisThread().otherLibrary) ++ledger().hostWaits[thisThread().id];
}

void countHandleOperations(uint64_t count) {
  if (!thisThread().otherLibrary) ledger().handleOperations += count;
}

void charge(cost_model::Cost cost, uint64_t bytes) {
  if (!thisThread().otherLibrary) ledger().modelledMicros += cost.micros(bytes);
}

CUresult runCall(const char* name, unsigned traits, const std::function<CUresult()>& body) {
  auto lock = lockDriver();
  if (config().memoryCallMicros > 0 && actsOnMemory(name)) {
    const Clock::duration delay = fromMicros(config().memoryCallMicros);
    lock.unlock();
    std::this_thread::sleep_for(delay);
    lock = lockDriver();
  }
  currentCall = name;
  require(!exited, "call after the driver's exit handler");
  require(initialized || (traits & kBeforeInit), "call before cuInit");
  const bool counted = !thisThread().otherLibrary;
  CUresult result = CUDA_SUCCESS;
  if (counted) {
    ++ledger().calls[name];
    ++ledger().totalCalls;
    if (traits & kMayWait) countHostWait();
    result = injectedFault(name);
  }
  if (!result) {
    result = attempt(traits, body);
  } else if (traits & kAlwaysApplies) {
    attempt(traits, body);
  }
  if (counted && ledger().logging) ledger().log.push_back({name, result, thisThread().id});
  currentCall = nullptr;
  return result;
}

}  // namespace sim
