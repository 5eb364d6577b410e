// Checks our own declarations against ONNX Runtime's header. It is never linked: see
// scripts/check-onnxruntime-header.sh.
#include <onnxruntime_c_api.h>

#include <type_traits>

#include "onnxruntime/session_api.h"

namespace cuda_allocator::ort {
namespace {

// Whether `Ours` is how we spell `Real`.
template <class Ours, class Real>
constexpr bool kSpells = std::is_same_v<Ours, Real>;
template <class Real>
  requires std::is_enum_v<Real>
constexpr bool kSpells<int, Real> = sizeof(Real) == sizeof(int);
template <class Ours, class Real>
constexpr bool kSpells<Ours*, Real*> = kSpells<Ours, Real>;
template <class Ours, class Real>
constexpr bool kSpells<const Ours*, const Real*> = kSpells<Ours, Real>;
template <class Ours, class... OurParameters, class Real, class... RealParameters>
constexpr bool kSpells<Ours(OurParameters...), Real(RealParameters...)> =
    kSpells<Ours, Real> && (kSpells<OurParameters, RealParameters> && ...);
template <class Ours, class... OurParameters, class Real, class... RealParameters>
constexpr bool kSpells<Ours(OurParameters...), Real(RealParameters...) noexcept> =
    kSpells<Ours(OurParameters...), Real(RealParameters...)>;

#define STAND_IN(Ours, Real) \
  template <>                \
  constexpr bool kSpells<Ours, Real> = true
STAND_IN(Env, OrtEnv);
STAND_IN(MemoryInfo, OrtMemoryInfo);
STAND_IN(SyncStream, OrtSyncStream);
STAND_IN(Status, OrtStatus);
STAND_IN(Allocator, OrtAllocator);
STAND_IN(ApiBase, OrtApiBase);
STAND_IN(Entry, OrtApi);
STAND_IN(CUDAProviderOptionsV2, OrtCUDAProviderOptionsV2);
STAND_IN(IoBinding, OrtIoBinding);
STAND_IN(RunOptions, OrtRunOptions);
STAND_IN(Session, OrtSession);
STAND_IN(SessionOptions, OrtSessionOptions);
STAND_IN(TensorTypeAndShapeInfo, OrtTensorTypeAndShapeInfo);
STAND_IN(TensorRTProviderOptionsV2, OrtTensorRTProviderOptionsV2);
STAND_IN(ThreadHandle, OrtCustomHandleType);
STAND_IN(TypeInfo, OrtTypeInfo);
STAND_IN(Value, OrtValue);

static_assert(kApiVersion <= ORT_API_VERSION);
static_assert(kLogWarnings == ORT_LOGGING_LEVEL_WARNING);
static_assert(kDeviceAllocator == OrtDeviceAllocator);
static_assert(kDefaultMemory == OrtMemTypeDefault);
static_assert(kGpu == OrtMemoryInfoDeviceType_GPU);
static_assert(kStringType == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
static_assert(std::is_same_v<PathChar, ORTCHAR_T>);
static_assert(kSpells<GetApiBase, decltype(OrtGetApiBase)>);

#define SAME_PLACE(Name, field)                                                                               \
  static_assert(                                                                                              \
      offsetof(Name, field) == offsetof(Ort##Name, field) && sizeof(Name::field) == sizeof(Ort##Name::field), \
      #Name "::" #field)
#define SAME_FIELD(Name, field) \
  SAME_PLACE(Name, field);      \
  static_assert(kSpells<decltype(Name::field), decltype(Ort##Name::field)>, #Name "::" #field)
SAME_FIELD(ApiBase, GetApi);
SAME_FIELD(ApiBase, GetVersionString);
SAME_FIELD(Allocator, version);
SAME_FIELD(Allocator, Alloc);
SAME_FIELD(Allocator, Free);
SAME_FIELD(Allocator, Info);
SAME_PLACE(Allocator, Reserve);
SAME_PLACE(Allocator, GetStats);
SAME_FIELD(Allocator, AllocOnStream);

#define SAME_FUNCTION(name, place, ...)                                    \
  static_assert(offsetof(OrtApi, name) == (place) * sizeof(Entry), #name); \
  static_assert(kSpells<decltype(SessionApi::name), decltype(OrtApi::name)>, #name);
CUDA_ALLOCATOR_ORT_FUNCTIONS(SAME_FUNCTION)
CUDA_ALLOCATOR_ORT_SESSION_FUNCTIONS(SAME_FUNCTION)

}  // namespace
}  // namespace cuda_allocator::ort
