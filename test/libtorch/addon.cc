// An addon that uses libtorch, as a user's would. It hands JavaScript tensors of bytes, streams and graphs, by number.
#define NAPI_CPP_EXCEPTIONS
#include <napi.h>
// The next two must follow Node-API.
#include <cuda_allocator_torch.h>

// libtorch's umbrella headers take minutes to compile.
#include <ATen/cuda/CUDAGraph.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/Event.h>

#include <deque>

namespace {

namespace caching = c10::cuda::CUDACachingAllocator;
using Info = const Napi::CallbackInfo&;

auto& tensors = *new std::deque<at::Tensor>();
auto& graphs = *new std::deque<at::cuda::CUDAGraph>();
auto& streams = *new std::vector<c10::cuda::CUDAStream>();

const auto kBytes = at::TensorOptions().dtype(at::kByte);

int64_t integer(const Napi::Value& value) { return value.ToNumber().Int64Value(); }
at::Tensor& tensor(const Napi::Value& value) { return tensors.at(integer(value)); }
at::cuda::CUDAGraph& graph(const Napi::Value& value) { return graphs.at(integer(value)); }
c10::cuda::CUDAStream stream(const Napi::Value& value) {
  return value.IsNull() ? c10::cuda::getDefaultCUDAStream() : streams.at(integer(value));
}

size_t keep(const at::Tensor& made) {
  tensors.push_back(made);
  return tensors.size() - 1;
}

Napi::BigInt address(Info info, const void* pointer) {
  return Napi::BigInt::New(info.Env(), reinterpret_cast<uint64_t>(pointer));
}

// A plain pluggable allocator over the pools, to show which programs need the header's hooks.
void installBare(const cuda_allocator_api* api) {
  namespace pluggable = torch::cuda::CUDAPluggableAllocator;
  pluggable::changeCurrentAllocator(pluggable::createCustomAllocator(
      [api](size_t bytes, int device, cudaStream_t stream) {
        void* pointer = nullptr;
        api->alloc(&pointer, bytes, CUDA_ALLOCATOR_BACKEND_CUDA, device, stream);
        return pointer;
      },
      [api](void* pointer, size_t /*bytes*/, int /*device*/, cudaStream_t /*stream*/) { api->free(pointer); }));
}

// Exports `body`. libtorch's exceptions become errors that are named for their type.
template <class Body>
void add(Napi::Object exports, const char* name, Body body) {
  exports[name] = Napi::Function::New(exports.Env(), [body](Info info) -> Napi::Value {
    try {
      if constexpr (std::is_void_v<decltype(body(info))>) {
        body(info);
        return info.Env().Undefined();
      } else {
        return Napi::Value::From(info.Env(), body(info));
      }
    } catch (const c10::Error& thrown) {
      Napi::Error error = Napi::Error::New(info.Env(), thrown.what_without_backtrace());
      error.Set("name", dynamic_cast<const c10::OutOfMemoryError*>(&thrown) ? "c10::OutOfMemoryError" : "c10::Error");
      throw error;
    }
  });
}

void addTensors(Napi::Object to) {
  add(to, "empty", [](Info in) { return keep(at::empty({integer(in[0])}, kBytes.device(at::kCUDA, integer(in[1])))); });
  add(to, "fromBlob", [](Info in) {
    bool lossless = false;
    void* data = reinterpret_cast<void*>(in[0].As<Napi::BigInt>().Uint64Value(&lossless));
    return keep(at::for_blob(data, {integer(in[1])})
                    .options(kBytes.device(at::kCUDA, 0))
                    .target_device(at::Device(at::kCUDA, 0))
                    .make_tensor());
  });
  add(to, "clone", [](Info in) { return keep(tensor(in[0]).clone()); });
  add(to, "sum", [](Info in) { return keep(tensor(in[0]).add(tensor(in[1]))); });
  add(to, "drop", [](Info in) { tensor(in[0]).reset(); });
  add(to, "ptr", [](Info in) { return address(in, tensor(in[0]).data_ptr()); });
  add(to, "copy", [](Info in) { tensor(in[0]).copy_(tensor(in[1])); });
  add(to, "write",
      [](Info in) { tensor(in[0]).copy_(at::empty(tensor(in[0]).sizes(), kBytes).fill_(integer(in[1]))); });
  add(to, "read", [](Info in) { return tensor(in[0]).select(0, -1).item<int64_t>(); });
  add(to, "recordStream", [](Info in) { tensor(in[0]).record_stream(stream(in[1])); });
}

void addStreamsAndGraphs(Napi::Object to) {
  add(to, "newStream", [](Info) {
    streams.push_back(c10::cuda::getStreamFromPool());
    return streams.size() - 1;
  });
  add(to, "externalStream", [](Info in) {
    bool lossless = false;
    const uint64_t handle = in[0].As<Napi::BigInt>().Uint64Value(&lossless);
    streams.push_back(c10::cuda::getStreamFromExternal(reinterpret_cast<cudaStream_t>(handle), 0));
    return streams.size() - 1;
  });
  add(to, "handle", [](Info in) { return address(in, stream(in[0]).stream()); });
  add(to, "setStream", [](Info in) { c10::cuda::setCurrentCUDAStream(stream(in[0])); });
  add(to, "waitStream", [](Info in) {
    c10::Event event(at::kCUDA);
    event.record(stream(in[1]));
    event.block(stream(in[0]));
  });
  add(to, "synchronize", [](Info) { c10::cuda::device_synchronize(); });
  add(to, "beginCapture", [](Info in) {
    graphs.emplace_back().capture_begin(in[0].IsUndefined() ? c10::MempoolId_t{} : graph(in[0]).pool(),
                                        in[1].ToBoolean() ? cudaStreamCaptureModeRelaxed : cudaStreamCaptureModeGlobal);
    return graphs.size() - 1;
  });
  add(to, "endCapture", [](Info in) { graph(in[0]).capture_end(); });
  add(to, "replay", [](Info in) { graph(in[0]).replay(); });
  add(to, "reset", [](Info in) { graph(in[0]).reset(); });
}

void addAllocator(Napi::Object to) {
  add(to, "install", [](Info in) { cuda_allocator_torch::install(cuda_allocator_api_from_value(in.Env(), in[0])); });
  add(to, "installFromOldPackage", [](Info) {
    cuda_allocator_api old{};
    old.version = 1;
    cuda_allocator_torch::install(&old);
  });
  add(to, "installBare", [](Info in) { installBare(cuda_allocator_api_from_value(in.Env(), in[0])); });
  add(to, "emptyCache", [](Info) { caching::emptyCache(); });
  add(to, "emptyAcceleratorCache", [](Info) { c10::getDeviceAllocator(at::kCUDA)->emptyCache(); });
  add(to, "setMemoryFraction", [](Info in) { caching::setMemoryFraction(in[0].ToNumber(), 0); });
  add(to, "memoryFraction", [](Info) { return caching::getMemoryFraction(0); });
  add(to, "allocatedBytes", [](Info) { return caching::getDeviceStats(0).allocated_bytes[0].current; });
  add(to, "peakAllocatedBytes", [](Info) { return caching::getDeviceStats(0).allocated_bytes[0].peak; });
  add(to, "resetPeaks", [](Info) { caching::resetPeakStats(0); });
  add(to, "largestWorkspace", [](Info) {
    size_t bytes = 0;
    caching::cacheInfo(0, &bytes);
    return bytes;
  });
  add(to, "baseSize", [](Info in) {
    size_t bytes = 0;
    caching::getBaseAllocation(tensor(in[0]).data_ptr(), &bytes);
    return bytes;
  });
}

Napi::Object init(Napi::Env /*env*/, Napi::Object exports) {
  addTensors(exports);
  addStreamsAndGraphs(exports);
  addAllocator(exports);
  return exports;
}

}  // namespace

NODE_API_MODULE(libtorch_user, init)
