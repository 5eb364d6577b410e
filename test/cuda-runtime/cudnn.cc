// The answers that ONNX Runtime needs from cuDNN. Nothing computes, and no algorithm asks for a workspace.
#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace {

constexpr size_t kVersion = 90100;
constexpr int kTypeInt64 = 3;
constexpr int kHeuristicResults = 202;
constexpr int kEngineOfConfiguration = 300;

struct Handle {
  void* stream = nullptr;
};

int describe(void** descriptor) {
  static char any;
  *descriptor = &any;
  return 0;
}

int noBytes(size_t* bytes) {
  *bytes = 0;
  return 0;
}

}  // namespace

extern "C" {
size_t cudnnGetVersion() { return kVersion; }
const char* cudnnGetErrorString(int) { return "simulated cuDNN"; }

int cudnnCreate(Handle** handle) {
  *handle = new Handle();
  return 0;
}

int cudnnDestroy(Handle* handle) {
  delete handle;
  return 0;
}

int cudnnSetStream(Handle* handle, void* stream) {
  handle->stream = stream;
  return 0;
}

int cudnnGetStream(Handle* handle, void** stream) {
  *stream = handle->stream;
  return 0;
}

int cudnnCreateActivationDescriptor(void** descriptor) { return describe(descriptor); }
int cudnnCreateConvolutionDescriptor(void** descriptor) { return describe(descriptor); }
int cudnnCreateDropoutDescriptor(void** descriptor) { return describe(descriptor); }
int cudnnCreateFilterDescriptor(void** descriptor) { return describe(descriptor); }
int cudnnCreatePoolingDescriptor(void** descriptor) { return describe(descriptor); }
int cudnnCreateRNNDataDescriptor(void** descriptor) { return describe(descriptor); }
int cudnnCreateRNNDescriptor(void** descriptor) { return describe(descriptor); }
int cudnnCreateReduceTensorDescriptor(void** descriptor) { return describe(descriptor); }
int cudnnCreateTensorDescriptor(void** descriptor) { return describe(descriptor); }
int cudnnBackendCreateDescriptor(int, void** descriptor) { return describe(descriptor); }

// There is one engine for every operation, and every number about it is 0.
int cudnnBackendGetAttribute(void*, int name, int type, int64_t room, int64_t* count, void* values) {
  if (count) *count = name == kHeuristicResults || name == kEngineOfConfiguration || type == kTypeInt64;
  if (type == kTypeInt64 && room > 0 && values) *static_cast<int64_t*>(values) = 0;
  return 0;
}

int cudnnDropoutGetStatesSize(Handle*, size_t* bytes) { return noBytes(bytes); }
int cudnnGetReductionIndicesSize(Handle*, void*, void*, void*, size_t* bytes) { return noBytes(bytes); }
int cudnnGetReductionWorkspaceSize(Handle*, void*, void*, void*, size_t* bytes) { return noBytes(bytes); }

int cudnnGetRNNTempSpaceSizes(Handle*, void*, int, void*, size_t* workspace, size_t* reserve) {
  return noBytes(workspace) + noBytes(reserve);
}

// Every matrix and bias is one element, at the start of the weights.
int cudnnGetRNNWeightParams(Handle*, void*, int, size_t, void* weights, int, void*, void** matrix, void*, void** bias) {
  *matrix = *bias = weights;
  return 0;
}

int cudnnGetTensorNdDescriptor(void*, int room, int* type, int* rank, int* dims, int* strides) {
  *type = 0;
  *rank = room;
  std::fill_n(dims, room, 1);
  std::fill_n(strides, room, 1);
  return 0;
}
}
