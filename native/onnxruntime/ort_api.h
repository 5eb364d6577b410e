// The little of ONNX Runtime's C API that we use. test/native/onnxruntime_declarations.cpp checks it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cuda_allocator::ort {

// That of ONNX Runtime 1.23. Later versions only append to its tables.
inline constexpr std::uint32_t kApiVersion = 23;

inline constexpr int kLogWarnings = 2;
inline constexpr int kDeviceAllocator = 0;
inline constexpr int kDefaultMemory = 0;

struct Env;
struct MemoryInfo;
struct SyncStream;
struct Status;  // null is success

struct Allocator {
  std::uint32_t version;
  void* (*Alloc)(Allocator*, std::size_t);
  void (*Free)(Allocator*, void*);
  const MemoryInfo* (*Info)(const Allocator*);
  // Optional, and left null.
  void* Reserve;
  void* GetStats;
  // Optional too. Sessions call it for what they use on one stream, and may pass a null one.
  void* (*AllocOnStream)(Allocator*, std::size_t, SyncStream*);
};

// Name, place in the table, and signature.
#define CUDA_ALLOCATOR_ORT_FUNCTIONS(X)                                      \
  X(GetErrorMessage, 2, const char*(const Status*))                          \
  X(CreateEnv, 3, Status*(int, const char*, Env**))                          \
  X(CreateMemoryInfo, 68, Status*(const char*, int, int, int, MemoryInfo**)) \
  X(GetAllocatorWithDefaultOptions, 78, Status*(Allocator**))                \
  X(ReleaseEnv, 92, void(Env*))                                              \
  X(ReleaseStatus, 93, void(Status*))                                        \
  X(RegisterAllocator, 176, Status*(Env*, Allocator*))                       \
  X(GetSharedAllocator, 376, Status*(Env*, const MemoryInfo*, Allocator**))  \
  X(SyncStream_GetHandle, 384, void*(SyncStream*))

using Entry = void (*)();

struct ApiBase {
  const Entry* (*GetApi)(std::uint32_t);
  const char* (*GetVersionString)();
};
using GetApiBase = const ApiBase*();

// One loaded copy of the library.
struct Api {
  template <class Signature>
  using Pointer = Signature*;

  const Entry* table;
#define CUDA_ALLOCATOR_ORT_MEMBER(name, place, ...) \
  Pointer<__VA_ARGS__> name = reinterpret_cast<Pointer<__VA_ARGS__>>(table[place]);
  CUDA_ALLOCATOR_ORT_FUNCTIONS(CUDA_ALLOCATOR_ORT_MEMBER)
#undef CUDA_ALLOCATOR_ORT_MEMBER
};

}  // namespace cuda_allocator::ort
