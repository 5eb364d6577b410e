// The part of ONNX Runtime's C API that loads and runs a model. test/native/onnxruntime_declarations.cpp checks it.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#include "onnxruntime/ort_api.h"

namespace cuda_allocator::ort {

#ifdef _WIN32
using PathChar = wchar_t;
#else
using PathChar = char;
#endif
using Path = std::basic_string<PathChar>;

inline constexpr int kGpu = 1;
inline constexpr int kStringType = 8;

struct CUDAProviderOptionsV2;
struct IoBinding;
struct RunOptions;
struct Session;
struct SessionOptions;
struct TensorRTProviderOptionsV2;
struct TensorTypeAndShapeInfo;
struct ThreadHandle;
struct TypeInfo;
struct Value;

using CreateThread = const ThreadHandle*(void*, void (*)(void*), void*);
using JoinThread = void(const ThreadHandle*);

// Name, place in the table, and signature.
#define CUDA_ALLOCATOR_ORT_SESSION_FUNCTIONS(X)                                                                 \
  X(CreateSession, 7, Status*(const Env*, const PathChar*, const SessionOptions*, Session**))                   \
  X(CreateSessionFromArray, 8, Status*(const Env*, const void*, std::size_t, const SessionOptions*, Session**)) \
  X(CreateSessionOptions, 10, Status*(SessionOptions**))                                                        \
  X(SetOptimizedModelFilePath, 11, Status*(SessionOptions*, const PathChar*))                                   \
  X(SetSessionExecutionMode, 13, Status*(SessionOptions*, int))                                                 \
  X(EnableProfiling, 14, Status*(SessionOptions*, const PathChar*))                                             \
  X(DisableMemPattern, 17, Status*(SessionOptions*))                                                            \
  X(DisableCpuMemArena, 19, Status*(SessionOptions*))                                                           \
  X(SetSessionLogId, 20, Status*(SessionOptions*, const char*))                                                 \
  X(SetSessionLogVerbosityLevel, 21, Status*(SessionOptions*, int))                                             \
  X(SetSessionLogSeverityLevel, 22, Status*(SessionOptions*, int))                                              \
  X(SetSessionGraphOptimizationLevel, 23, Status*(SessionOptions*, int))                                        \
  X(SetIntraOpNumThreads, 24, Status*(SessionOptions*, int))                                                    \
  X(SetInterOpNumThreads, 25, Status*(SessionOptions*, int))                                                    \
  X(SessionGetInputCount, 30, Status*(const Session*, std::size_t*))                                            \
  X(SessionGetOutputCount, 31, Status*(const Session*, std::size_t*))                                           \
  X(SessionGetInputTypeInfo, 33, Status*(const Session*, std::size_t, TypeInfo**))                              \
  X(SessionGetOutputTypeInfo, 34, Status*(const Session*, std::size_t, TypeInfo**))                             \
  X(SessionGetInputName, 36, Status*(const Session*, std::size_t, Allocator*, char**))                          \
  X(SessionGetOutputName, 37, Status*(const Session*, std::size_t, Allocator*, char**))                         \
  X(CreateRunOptions, 39, Status*(RunOptions**))                                                                \
  X(RunOptionsSetRunLogVerbosityLevel, 40, Status*(RunOptions*, int))                                           \
  X(RunOptionsSetRunLogSeverityLevel, 41, Status*(RunOptions*, int))                                            \
  X(RunOptionsSetRunTag, 42, Status*(RunOptions*, const char*))                                                 \
  X(RunOptionsSetTerminate, 46, Status*(RunOptions*))                                                           \
  X(RunOptionsUnsetTerminate, 47, Status*(RunOptions*))                                                         \
  X(CreateTensorAsOrtValue, 48, Status*(Allocator*, const std::int64_t*, std::size_t, int, Value**))            \
  X(IsTensor, 50, Status*(const Value*, int*))                                                                  \
  X(FillStringTensor, 52, Status*(Value*, const char* const*, std::size_t))                                     \
  X(GetStringTensorDataLength, 53, Status*(const Value*, std::size_t*))                                         \
  X(GetStringTensorContent, 54, Status*(const Value*, void*, std::size_t, std::size_t*, std::size_t))           \
  X(GetTensorShapeElementCount, 64, Status*(const TensorTypeAndShapeInfo*, std::size_t*))                       \
  X(SessionOptionsAppendExecutionProvider_TensorRT_V2, 170,                                                     \
    Status*(SessionOptions*, const TensorRTProviderOptionsV2*))                                                 \
  X(CreateTensorRTProviderOptions, 171, Status*(TensorRTProviderOptionsV2**))                                   \
  X(UpdateTensorRTProviderOptions, 172,                                                                         \
    Status*(TensorRTProviderOptionsV2*, const char* const*, const char* const*, std::size_t))                   \
  X(ReleaseTensorRTProviderOptions, 174, void(TensorRTProviderOptionsV2*))                                      \
  X(SessionOptionsSetCustomCreateThreadFn, 196, Status*(SessionOptions*, CreateThread*))                        \
  X(SessionOptionsSetCustomThreadCreationOptions, 197, Status*(SessionOptions*, void*))                         \
  X(SessionOptionsSetCustomJoinThreadFn, 198, Status*(SessionOptions*, JoinThread*))                            \
  X(SessionOptionsAppendExecutionProvider, 216,                                                                 \
    Status*(SessionOptions*, const char*, const char* const*, const char* const*, std::size_t))                 \
  X(CreateTensorWithDataAsOrtValue, 49,                                                                         \
    Status*(const MemoryInfo*, void*, std::size_t, const std::int64_t*, std::size_t, int, Value**))             \
  X(GetTensorMutableData, 51, Status*(Value*, void**))                                                          \
  X(CastTypeInfoToTensorInfo, 55, Status*(const TypeInfo*, const TensorTypeAndShapeInfo**))                     \
  X(GetTensorElementType, 60, Status*(const TensorTypeAndShapeInfo*, int*))                                     \
  X(GetDimensionsCount, 61, Status*(const TensorTypeAndShapeInfo*, std::size_t*))                               \
  X(GetDimensions, 62, Status*(const TensorTypeAndShapeInfo*, std::int64_t*, std::size_t))                      \
  X(GetSymbolicDimensions, 63, Status*(const TensorTypeAndShapeInfo*, const char**, std::size_t))               \
  X(GetTensorTypeAndShape, 65, Status*(const Value*, TensorTypeAndShapeInfo**))                                 \
  X(ReleaseSession, 95, void(Session*))                                                                         \
  X(ReleaseValue, 96, void(Value*))                                                                             \
  X(ReleaseRunOptions, 97, void(RunOptions*))                                                                   \
  X(ReleaseTypeInfo, 98, void(TypeInfo*))                                                                       \
  X(ReleaseTensorTypeAndShapeInfo, 99, void(TensorTypeAndShapeInfo*))                                           \
  X(ReleaseSessionOptions, 100, void(SessionOptions*))                                                          \
  X(SessionEndProfiling, 110, Status*(Session*, Allocator*, char**))                                            \
  X(AddFreeDimensionOverrideByName, 124, Status*(SessionOptions*, const char*, std::int64_t))                   \
  X(AddSessionConfigEntry, 130, Status*(SessionOptions*, const char*, const char*))                             \
  X(RunWithBinding, 133, Status*(Session*, const RunOptions*, const IoBinding*))                                \
  X(CreateIoBinding, 134, Status*(Session*, IoBinding**))                                                       \
  X(ReleaseIoBinding, 135, void(IoBinding*))                                                                    \
  X(BindInput, 136, Status*(IoBinding*, const char*, const Value*))                                             \
  X(BindOutputToDevice, 138, Status*(IoBinding*, const char*, const MemoryInfo*))                               \
  X(GetBoundOutputValues, 140, Status*(const IoBinding*, Allocator*, Value***, std::size_t*))                   \
  X(AddRunConfigEntry, 165, Status*(RunOptions*, const char*, const char*))                                     \
  X(SessionOptionsAppendExecutionProvider_CUDA_V2, 204, Status*(SessionOptions*, const CUDAProviderOptionsV2*)) \
  X(CreateCUDAProviderOptions, 205, Status*(CUDAProviderOptionsV2**))                                           \
  X(UpdateCUDAProviderOptions, 206,                                                                             \
    Status*(CUDAProviderOptionsV2*, const char* const*, const char* const*, std::size_t))                       \
  X(ReleaseCUDAProviderOptions, 208, void(CUDAProviderOptionsV2*))                                              \
  X(AddExternalInitializersFromFilesInMemory, 279,                                                              \
    Status*(SessionOptions*, const PathChar* const*, char* const*, const std::size_t*, std::size_t))            \
  X(MemoryInfoGetDeviceType, 225, void(const MemoryInfo*, int*))                                                \
  X(GetTensorSizeInBytes, 318, Status*(const Value*, std::size_t*))                                             \
  X(SessionGetMemoryInfoForInputs, 380, Status*(const Session*, const MemoryInfo**, std::size_t))

template <class Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

struct SessionApi : Api {
#define CUDA_ALLOCATOR_ORT_MEMBER(name, place, ...) \
  Pointer<__VA_ARGS__> name = reinterpret_cast<Pointer<__VA_ARGS__>>(table[place]);
  CUDA_ALLOCATOR_ORT_SESSION_FUNCTIONS(CUDA_ALLOCATOR_ORT_MEMBER)
#undef CUDA_ALLOCATOR_ORT_MEMBER

  // Throws a failure with ONNX Runtime's own message.
  void check(Status* status) const {
    const Owned<Status> failure(status, ReleaseStatus);
    if (failure) throw std::runtime_error(GetErrorMessage(status));
  }

  // Calls a function whose last parameter receives its result.
  template <class Result, class Function, class... Arguments>
  Result get(Function function, Arguments... arguments) const {
    Result result{};
    check(function(arguments..., &result));
    return result;
  }

  template <class Object, class Function, class... Arguments>
  Owned<Object> create(void (*release)(Object*), Function function, Arguments... arguments) const {
    return {get<Object*>(function, arguments...), release};
  }
};

}  // namespace cuda_allocator::ort
