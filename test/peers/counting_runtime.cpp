// A stand-in for libcudart.so.13 and libnvidia-ml.so.1 under the peers: one device, one thread, addresses that are
// never backed, and work that is always finished. It only counts calls, bytes and modelled time.
#include "counting_runtime.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "../../native/backend/cost_model.h"

CountingDevice countingDevice{};

namespace {

namespace cost_model = cuda_allocator::cost_model;

constexpr std::uint64_t kPage = 2 << 20;
auto& sizes = *new std::unordered_map<std::uint64_t, std::uint64_t>;     // by pointer or handle
auto& mappings = *new std::unordered_map<std::uint64_t, std::uint64_t>;  // the size last mapped at each address
std::uint64_t nextHandle = 1;
std::uint64_t lowestAddress = std::uint64_t{1} << 62;  // real addresses mostly fall, and allocators break ties by them
cudaError_t lastError = cudaSuccess;

[[noreturn]] void die(const char* what) {
  std::fprintf(stderr, "counting runtime: %s\n", what);
  std::abort();
}

std::uint64_t roundUp(std::uint64_t size, std::uint64_t multiple) {
  return (size + multiple - 1) / multiple * multiple;
}
std::uint64_t newAddress(std::uint64_t bytes) { return lowestAddress -= roundUp(bytes, kPage); }

CUresult charge(cost_model::Cost cost, std::uint64_t bytes) {
  countingDevice.usage.modelledMicros += cost.micros(bytes);
  countingDevice.usage.calls++;
  return CUDA_SUCCESS;
}

bool take(std::uint64_t key, std::uint64_t bytes, cost_model::Cost cost) {
  peer::Usage& usage = countingDevice.usage;
  if (bytes > countingDevice.capacity - usage.bytes) return false;
  sizes[key] = bytes;
  usage.bytes += bytes;
  usage.peakBytes = std::max(usage.peakBytes, usage.bytes);
  charge(cost, bytes);
  return true;
}

// Gives the bytes back at once, which is right only for callers that unmap first, as PyTorch does.
CUresult give(std::uint64_t key, cost_model::Cost cost) {
  const auto found = sizes.extract(key);
  if (!found) die("freed an unknown pointer or handle");
  countingDevice.usage.bytes -= found.mapped();
  return charge(cost, found.mapped());
}

CUresult create(CUmemGenericAllocationHandle* handle, std::size_t size) {
  if (size == 0 || size % kPage != 0) return CUDA_ERROR_INVALID_VALUE;
  *handle = nextHandle++;
  return take(*handle, size, cost_model::kCreate) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult release(CUmemGenericAllocationHandle handle) { return give(handle, cost_model::kRelease); }

CUresult map(CUdeviceptr address, std::size_t size) {
  mappings[address] = size;
  return charge(cost_model::kMap, size);
}

// One call may cover many handles, and costs as much as a call for each.
CUresult chargeEachMapping(cost_model::Cost cost, CUdeviceptr address, std::size_t size) {
  for (CUdeviceptr at = address; at < address + size; at += mappings.at(at)) charge(cost, mappings.at(at));
  return CUDA_SUCCESS;
}

CUresult setAccess(CUdeviceptr address, std::size_t size) {
  return chargeEachMapping(cost_model::kSetAccess, address, size);
}

CUresult unmap(CUdeviceptr address, std::size_t size) { return chargeEachMapping(cost_model::kUnmap, address, size); }

CUresult reserve(CUdeviceptr* start, std::size_t size) {
  *start = newAddress(size);
  return CUDA_SUCCESS;
}

CUresult getAttribute(int* value) {
  *value = 0;
  return CUDA_SUCCESS;
}

CUresult succeed() { return CUDA_SUCCESS; }
void unsupported() { die("called a driver function that is not modelled"); }

template <class Target, class Value>
cudaError_t answer(Target* target, Value value) {
  *target = value;
  return cudaSuccess;
}

}  // namespace

extern "C" {

// PyTorch gets the driver's functions from here, so no libcuda.so.1 is needed. Unused trailing arguments are left off.
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  const std::unordered_map<std::string_view, void*> functions = {
      {"cuMemCreate", reinterpret_cast<void*>(create)},
      {"cuMemRelease", reinterpret_cast<void*>(release)},
      {"cuMemAddressReserve", reinterpret_cast<void*>(reserve)},
      {"cuMemAddressFree", reinterpret_cast<void*>(succeed)},
      {"cuMemMap", reinterpret_cast<void*>(map)},
      {"cuMemUnmap", reinterpret_cast<void*>(unmap)},
      {"cuMemSetAccess", reinterpret_cast<void*>(setAccess)},
      {"cuDeviceGetAttribute", reinterpret_cast<void*>(getAttribute)}};
  const auto found = functions.find(name);
  if (status) *status = cudaDriverEntryPointSuccess;
  return answer(function, found == functions.end() ? reinterpret_cast<void*>(unsupported) : found->second);
}

// Over 1 MiB takes whole pages. Smaller requests are taken to pack perfectly at 512 B.
cudaError_t cudaMalloc(void** pointer, std::size_t size) {
  const std::uint64_t address = newAddress(size + 1);
  if (!take(address, roundUp(size, size > kPage / 2 ? kPage : 512), cost_model::kAlloc))
    return lastError = cudaErrorMemoryAllocation;
  return answer(pointer, reinterpret_cast<void*>(address));
}

cudaError_t cudaFree(void* pointer) {
  if (pointer) give(reinterpret_cast<std::uint64_t>(pointer), cost_model::kFree);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *total = countingDevice.capacity;
  return answer(free, countingDevice.capacity - countingDevice.usage.bytes);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {};
  return answer(&properties->totalGlobalMem, countingDevice.capacity);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  return answer(greatest, -5);
}

cudaError_t cudaGetDeviceCount(int* count) { return answer(count, 1); }
cudaError_t cudaGetDevice(int* device) { return answer(device, 0); }
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaGetLastError() { return std::exchange(lastError, cudaSuccess); }
const char* cudaGetErrorName(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "other";
}
const char* cudaGetErrorString(cudaError_t error) { return cudaGetErrorName(error); }
cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  return answer(status, cudaStreamCaptureStatusNone);
}
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return answer(event, reinterpret_cast<cudaEvent_t>(&countingDevice));
}
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventQuery(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }

// PyTorch lists the device's processes in its out-of-memory message.
int nvmlInit_v2() { return 0; }
int nvmlDeviceGetHandleByPciBusId_v2(const char*, void** device) { return answer(device, &countingDevice); }
int nvmlDeviceGetComputeRunningProcesses(void*, unsigned* count, void*) { return answer(count, 0U); }
}

// libc10_cuda.so resolves these up front, but a replay never calls them.
#define UNUSED(name)               \
  void unused_##name() asm(#name); \
  void unused_##name() { die(#name " is not modelled"); }
UNUSED(cudaDeviceEnablePeerAccess)
UNUSED(cudaDeviceGetDefaultMemPool)
UNUSED(cudaDeviceSynchronize)
UNUSED(cudaDriverGetVersion)
UNUSED(cudaEventElapsedTime)
UNUSED(cudaFreeAsync)
UNUSED(cudaGraphNodeGetDependencies)
UNUSED(cudaIpcCloseMemHandle)
UNUSED(cudaIpcGetMemHandle)
UNUSED(cudaIpcOpenMemHandle)
UNUSED(cudaMallocAsync)
UNUSED(cudaMemPoolGetAttribute)
UNUSED(cudaMemPoolSetAccess)
UNUSED(cudaMemPoolSetAttribute)
UNUSED(cudaMemPoolTrimTo)
UNUSED(cudaMemcpy)
UNUSED(cudaMemcpyAsync)
UNUSED(cudaMemcpyPeerAsync)
UNUSED(cudaStreamCreateWithPriority)
UNUSED(cudaStreamGetCaptureInfo)
UNUSED(cudaStreamQuery)
UNUSED(cudaThreadExchangeStreamCaptureMode)
UNUSED(nvmlDeviceGetNvLinkRemoteDeviceType)
UNUSED(nvmlDeviceGetNvLinkRemotePciInfo_v2)
UNUSED(nvmlSystemGetCudaDriverVersion_v2)
