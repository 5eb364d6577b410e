// Segments, pinned memory and the driver's own pool, which here caches nothing.
#include <algorithm>

#include "driver.h"

using namespace sim;

namespace {

Region& allocationAt(CUdeviceptr address) {
  const auto found = memory().regions.find(address);
  if (found == memory().regions.end() || found->second.kind == Region::kReservation || found->second.freeQueued) {
    breach("free of unknown pointer 0x%llx", address);
  }
  return found->second;
}

CUmemoryPool poolOf(int device) { return reinterpret_cast<CUmemoryPool>(&deviceAt(device).stickyError); }

void requirePool(CUmemoryPool pool) {
  for (int device = 0; device < kMaxDevices; ++device) {
    if (poolOf(device) == pool) return;
  }
  breach("unknown pool");
}

StreamPtr poolStream(CUstream handle) {
  StreamPtr stream = streams().get(handle);
  captures().checkUsable(*stream);
  failIf(stream->capture != nullptr, CUDA_ERROR_NOT_SUPPORTED);  // graph allocations are not simulated
  return stream;
}

}  // namespace

SIM_EXPORT CUresult cuMemGetInfo_v2(size_t* free, size_t* total) {
  return call(__func__, kPlain, [&] {
    const double left = config().capacity - config().otherProcessBytes - processBytes(currentDevice());
    if (free) *free = static_cast<size_t>(std::max(left, 0.0));
    if (total) *total = static_cast<size_t>(config().capacity);
  });
}

SIM_EXPORT CUresult cuMemAlloc_v2(CUdeviceptr* address, size_t size) {
  return call(__func__, kNeedsContext | kUnsafeInCapture, [&] {
    deref(address) = memory().allocate(Region::kSegment, currentDevice(), size);
    charge(cost_model::kAlloc, size);
    countHandleOperations(1);
  });
}

SIM_EXPORT CUresult cuMemFree_v2(CUdeviceptr address) {
  return call(__func__, kNeedsContext | kUnsafeInCapture | kMayWait, [&] {
    if (address == 0) return;
    checkHealth(allocationAt(address).device);
    charge(cost_model::kFree, allocationAt(address).size);
    memory().free(address);
    countHandleOperations(1);
  });
}

SIM_EXPORT CUresult cuMemHostAlloc(void** pointer, size_t size, unsigned flags) {
  return call(__func__, kNeedsContext | kUnsafeInCapture, [&] {
    require(flags < 8, "unknown flags");
    deref(pointer) = memory().allocatePinned(currentDevice(), size);
  });
}

SIM_EXPORT CUresult cuMemFreeHost(void* pointer) {
  return call(__func__, kNeedsContext | kUnsafeInCapture | kMayWait, [&] {
    if (pointer) memory().freePinned(reinterpret_cast<uint64_t>(pointer));
  });
}

SIM_EXPORT CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice device) {
  return call(__func__, kPlain, [&] {
    require(deviceExists(device), "unknown device");
    deref(pool) = poolOf(device);
  });
}

SIM_EXPORT CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute, void* value) {
  return call(__func__, kSeesStickyError, [&] {
    requirePool(pool);
    require(value != nullptr, "null pointer argument");
  });
}

SIM_EXPORT CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t) {
  return call(__func__, kSeesStickyError | kUnsafeInCapture, [&] { requirePool(pool); });
}

SIM_EXPORT CUresult cuMemAllocAsync(CUdeviceptr* address, size_t size, CUstream handle) {
  return call(__func__, kPlain, [&] {
    const int device = poolStream(handle)->device;
    deref(address) = size ? memory().allocate(Region::kPooled, device, size) : 0;
  });
}

SIM_EXPORT CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
  return call(__func__, kPlain, [&] {
    const StreamPtr stream = poolStream(handle);
    if (address == 0) return;
    Region& region = allocationAt(address);
    region.kind = Region::kPooled;  // so that its context's end does not free it a second time
    region.freeQueued = true;
    streams().queue(*stream, {.effect = [address] { memory().free(address); }, .survivesError = true});
  });
}
