// The part of the CUDA Driver API that we use, declared here so that building needs no toolkit.
// test/native/cuda_declarations.cpp checks every line against the real cuda.h.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cuda_allocator::cu {

using Result = int;
using DeviceId = int;
using DevicePointer = unsigned long long;
using Allocation = unsigned long long;
using Context = struct OpaqueContext*;
using Stream = struct OpaqueStream*;
using GreenContext = struct OpaqueGreenContext*;
using Event = struct OpaqueEvent*;

// X(our name, the header's name, value)
#define CUDA_ALLOCATOR_CONSTANTS(X)                                                        \
  X(kAttributeVirtualMemory, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 102) \
  X(kAttributeIntegrated, CU_DEVICE_ATTRIBUTE_INTEGRATED, 18)                              \
  X(kAttributeCapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)           \
  X(kAttributeCapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)           \
  X(kAllocationPinned, CU_MEM_ALLOCATION_TYPE_PINNED, 1)                                   \
  X(kLocationDevice, CU_MEM_LOCATION_TYPE_DEVICE, 1)                                       \
  X(kAccessReadWrite, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, 3)                               \
  X(kGranularityMinimum, CU_MEM_ALLOC_GRANULARITY_MINIMUM, 0)                              \
  X(kHostAllocPortable, CU_MEMHOSTALLOC_PORTABLE, 1)                                       \
  X(kIpcLazyPeerAccess, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, 1)                             \
  X(kStreamNonBlocking, CU_STREAM_NON_BLOCKING, 1)                                         \
  X(kEventBlockingSync, CU_EVENT_BLOCKING_SYNC, 1)                                         \
  X(kEventDisableTiming, CU_EVENT_DISABLE_TIMING, 2)                                       \
  X(kCaptureStatusNone, CU_STREAM_CAPTURE_STATUS_NONE, 0)                                  \
  X(kCaptureModeRelaxed, CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                \
  X(kSuccess, CUDA_SUCCESS, 0)                                                             \
  X(kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY, 2)                                             \
  X(kDeinitialized, CUDA_ERROR_DEINITIALIZED, 4)                                           \
  X(kStubLibrary, CUDA_ERROR_STUB_LIBRARY, 34)                                             \
  X(kNoDevice, CUDA_ERROR_NO_DEVICE, 100)                                                  \
  X(kInvalidContext, CUDA_ERROR_INVALID_CONTEXT, 201)                                      \
  X(kOperatingSystem, CUDA_ERROR_OPERATING_SYSTEM, 304)                                    \
  X(kNotReady, CUDA_ERROR_NOT_READY, 600)                                                  \
  X(kPeerAccessAlreadyEnabled, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, 704)                \
  X(kNotSupported, CUDA_ERROR_NOT_SUPPORTED, 801)                                          \
  X(kDriverMismatch, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, 803)                               \
  X(kCompatNotSupported, CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE, 804)                   \
  X(kCaptureImplicit, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906)

#define CUDA_ALLOCATOR_DECLARE(name, real, value) inline constexpr int name = value;
CUDA_ALLOCATOR_CONSTANTS(CUDA_ALLOCATOR_DECLARE)
#undef CUDA_ALLOCATOR_DECLARE

// The toolkit's stub cannot even name its errors, so we do. X(name, value, whether it ends all work in the context)
#define CUDA_ALLOCATOR_ERRORS(X)                \
  X(INVALID_VALUE, 1, false)                    \
  X(OUT_OF_MEMORY, 2, false)                    \
  X(NOT_INITIALIZED, 3, false)                  \
  X(DEINITIALIZED, 4, true)                     \
  X(STUB_LIBRARY, 34, false)                    \
  X(CALL_REQUIRES_NEWER_DRIVER, 36, false)      \
  X(DEVICE_UNAVAILABLE, 46, false)              \
  X(NO_DEVICE, 100, false)                      \
  X(INVALID_DEVICE, 101, false)                 \
  X(DEVICE_NOT_LICENSED, 102, false)            \
  X(INVALID_CONTEXT, 201, false)                \
  X(MAP_FAILED, 205, false)                     \
  X(NO_BINARY_FOR_GPU, 209, false)              \
  X(ECC_UNCORRECTABLE, 214, false)              \
  X(PEER_ACCESS_UNSUPPORTED, 217, false)        \
  X(INVALID_PTX, 218, false)                    \
  X(NVLINK_UNCORRECTABLE, 220, false)           \
  X(JIT_COMPILER_NOT_FOUND, 221, false)         \
  X(UNSUPPORTED_PTX_VERSION, 222, false)        \
  X(JIT_COMPILATION_DISABLED, 223, false)       \
  X(CONTAINED, 226, true)                       \
  X(SHARED_OBJECT_SYMBOL_NOT_FOUND, 302, false) \
  X(SHARED_OBJECT_INIT_FAILED, 303, false)      \
  X(OPERATING_SYSTEM, 304, false)               \
  X(INVALID_HANDLE, 400, false)                 \
  X(ILLEGAL_STATE, 401, false)                  \
  X(NOT_FOUND, 500, false)                      \
  X(NOT_READY, 600, false)                      \
  X(ILLEGAL_ADDRESS, 700, true)                 \
  X(LAUNCH_OUT_OF_RESOURCES, 701, false)        \
  X(LAUNCH_TIMEOUT, 702, true)                  \
  X(PEER_ACCESS_ALREADY_ENABLED, 704, false)    \
  X(CONTEXT_IS_DESTROYED, 709, true)            \
  X(ASSERT, 710, true)                          \
  X(TOO_MANY_PEERS, 711, false)                 \
  X(HARDWARE_STACK_ERROR, 714, true)            \
  X(ILLEGAL_INSTRUCTION, 715, true)             \
  X(MISALIGNED_ADDRESS, 716, true)              \
  X(INVALID_ADDRESS_SPACE, 717, true)           \
  X(INVALID_PC, 718, true)                      \
  X(LAUNCH_FAILED, 719, true)                   \
  X(TENSOR_MEMORY_LEAK, 721, true)              \
  X(NOT_PERMITTED, 800, false)                  \
  X(NOT_SUPPORTED, 801, false)                  \
  X(SYSTEM_NOT_READY, 802, false)               \
  X(SYSTEM_DRIVER_MISMATCH, 803, false)         \
  X(COMPAT_NOT_SUPPORTED_ON_DEVICE, 804, false) \
  X(MPS_CONNECTION_FAILED, 805, false)          \
  X(MPS_RPC_FAILURE, 806, false)                \
  X(MPS_SERVER_NOT_READY, 807, false)           \
  X(MPS_MAX_CLIENTS_REACHED, 808, false)        \
  X(MPS_MAX_CONNECTIONS_REACHED, 809, false)    \
  X(MPS_CLIENT_TERMINATED, 810, true)           \
  X(STREAM_CAPTURE_UNSUPPORTED, 900, false)     \
  X(STREAM_CAPTURE_INVALIDATED, 901, false)     \
  X(STREAM_CAPTURE_MERGE, 902, false)           \
  X(STREAM_CAPTURE_ISOLATION, 905, false)       \
  X(STREAM_CAPTURE_IMPLICIT, 906, false)        \
  X(CAPTURED_EVENT, 907, false)                 \
  X(EXTERNAL_DEVICE, 911, true)                 \
  X(UNKNOWN, 999, false)

struct Location {
  int type;
  int id;
};

struct AllocationProperties {
  int type;
  int requestedHandleTypes;
  Location location;
  void* win32HandleMetaData;
  std::uint64_t allocFlags;
};

struct AccessDescription {
  Location location;
  int flags;
};

struct IpcMemory {
  char reserved[64];
};

// X(the exact exported name, parameters...). All of these exist in CUDA 11.2.
#define CUDA_ALLOCATOR_FUNCTIONS(X)                                                         \
  X(cuInit, unsigned)                                                                       \
  X(cuDriverGetVersion, int*)                                                               \
  X(cuDeviceGetCount, int*)                                                                 \
  X(cuDeviceGet, DeviceId*, int)                                                            \
  X(cuDeviceGetName, char*, int, DeviceId)                                                  \
  X(cuDeviceGetPCIBusId, char*, int, DeviceId)                                              \
  X(cuDeviceGetAttribute, int*, int, DeviceId)                                              \
  X(cuDeviceTotalMem_v2, std::size_t*, DeviceId)                                            \
  X(cuDeviceCanAccessPeer, int*, DeviceId, DeviceId)                                        \
  X(cuDevicePrimaryCtxRetain, Context*, DeviceId)                                           \
  X(cuDevicePrimaryCtxRelease_v2, DeviceId)                                                 \
  X(cuCtxPushCurrent_v2, Context)                                                           \
  X(cuCtxPopCurrent_v2, Context*)                                                           \
  X(cuCtxSynchronize, void)                                                                 \
  X(cuCtxEnablePeerAccess, Context, unsigned)                                               \
  X(cuThreadExchangeStreamCaptureMode, int*)                                                \
  X(cuMemGetInfo_v2, std::size_t*, std::size_t*)                                            \
  X(cuMemAlloc_v2, DevicePointer*, std::size_t)                                             \
  X(cuMemFree_v2, DevicePointer)                                                            \
  X(cuMemHostAlloc, void**, std::size_t, unsigned)                                          \
  X(cuMemFreeHost, void*)                                                                   \
  X(cuIpcGetMemHandle, IpcMemory*, DevicePointer)                                           \
  X(cuIpcOpenMemHandle_v2, DevicePointer*, IpcMemory, unsigned)                             \
  X(cuIpcCloseMemHandle, DevicePointer)                                                     \
  X(cuMemcpyHtoD_v2, DevicePointer, const void*, std::size_t)                               \
  X(cuMemcpyDtoH_v2, void*, DevicePointer, std::size_t)                                     \
  X(cuMemcpyHtoDAsync_v2, DevicePointer, const void*, std::size_t, Stream)                  \
  X(cuMemcpyDtoHAsync_v2, void*, DevicePointer, std::size_t, Stream)                        \
  X(cuMemcpyDtoDAsync_v2, DevicePointer, DevicePointer, std::size_t, Stream)                \
  X(cuMemcpyPeerAsync, DevicePointer, Context, DevicePointer, Context, std::size_t, Stream) \
  X(cuMemsetD8Async, DevicePointer, unsigned char, std::size_t, Stream)                     \
  X(cuStreamCreate, Stream*, unsigned)                                                      \
  X(cuStreamDestroy_v2, Stream)                                                             \
  X(cuStreamGetCtx, Stream, Context*)                                                       \
  X(cuStreamQuery, Stream)                                                                  \
  X(cuStreamSynchronize, Stream)                                                            \
  X(cuStreamWaitEvent, Stream, Event, unsigned)                                             \
  X(cuStreamIsCapturing, Stream, int*)                                                      \
  X(cuEventCreate, Event*, unsigned)                                                        \
  X(cuEventDestroy_v2, Event)                                                               \
  X(cuEventRecord, Event, Stream)                                                           \
  X(cuEventQuery, Event)                                                                    \
  X(cuEventSynchronize, Event)

// A driver without these still serves segments.
#define CUDA_ALLOCATOR_VIRTUAL_MEMORY_FUNCTIONS(X)                                                    \
  X(cuMemGetAllocationGranularity, std::size_t*, const AllocationProperties*, int)                    \
  X(cuMemAddressReserve, DevicePointer*, std::size_t, std::size_t, DevicePointer, unsigned long long) \
  X(cuMemAddressFree, DevicePointer, std::size_t)                                                     \
  X(cuMemCreate, Allocation*, std::size_t, const AllocationProperties*, unsigned long long)           \
  X(cuMemRelease, Allocation)                                                                         \
  X(cuMemMap, DevicePointer, std::size_t, std::size_t, Allocation, unsigned long long)                \
  X(cuMemSetAccess, DevicePointer, std::size_t, const AccessDescription*, std::size_t)                \
  X(cuMemUnmap, DevicePointer, std::size_t)

// Since CUDA 12.0 and 12.5, so they may be absent.
#define CUDA_ALLOCATOR_LATER_FUNCTIONS(X) \
  X(cuStreamGetId, Stream, unsigned long long*) X(cuStreamGetCtx_v2, Stream, Context*, GreenContext*)

template <class Signature>
struct Function {
  const char* name;
  Signature* address = nullptr;
};

#define CUDA_ALLOCATOR_MEMBER(name, ...) Function<Result(__VA_ARGS__)> name{#name};
struct Api {
  CUDA_ALLOCATOR_FUNCTIONS(CUDA_ALLOCATOR_MEMBER)
  CUDA_ALLOCATOR_VIRTUAL_MEMORY_FUNCTIONS(CUDA_ALLOCATOR_MEMBER)
  CUDA_ALLOCATOR_LATER_FUNCTIONS(CUDA_ALLOCATOR_MEMBER)
};

}  // namespace cuda_allocator::cu
