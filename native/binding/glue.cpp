#include "binding/glue.h"

#include <cmath>

#include "backend/cuda_driver.h"
#include "runtime/errors.h"

namespace cuda_allocator::binding {
namespace {

Napi::Error coded(Napi::Env env, const char* code, const char* message, int cudaCode = 0) {
  Napi::Error error = Napi::Error::New(env, message);
  error.Set("code", code);
  if (cudaCode != 0) {
    error.Set("cudaCode", static_cast<double>(cudaCode));
    error.Set("cudaName", cu::errorName(cudaCode));
  }
  return error;
}

Limit toLimit(Napi::Value value) {
  if (value.IsNumber()) return {.bytes = toBytes(value)};
  return {.share = value.As<Napi::Object>().Get("share").As<Napi::Number>().DoubleValue()};
}

std::chrono::microseconds toDuration(Napi::Value value) {
  return std::chrono::microseconds(static_cast<std::int64_t>(std::ceil(value.As<Napi::Number>().DoubleValue() * 1000)));
}

std::optional<std::chrono::microseconds> toSleepAfter(Napi::Value value) {
  if (value.IsNull()) return std::nullopt;
  return std::isinf(value.As<Napi::Number>().DoubleValue()) ? std::chrono::microseconds::max() : toDuration(value);
}

VirtualMemory toVirtualMemory(Napi::Value value) {
  if (!value.IsBoolean()) return VirtualMemory::Auto;
  return value.As<Napi::Boolean>().Value() ? VirtualMemory::Required : VirtualMemory::Off;
}

BackendChoice toBackend(Napi::Value value) {
  const std::string name = value.As<Napi::String>();
  if (name == "auto") return BackendChoice::Auto;
  return name == "cuda" ? BackendChoice::Cuda : BackendChoice::Host;
}

Peers toPeers(Napi::Value value) {
  if (!value.IsArray()) return {.all = true};
  const auto list = value.As<Napi::Array>();
  Peers peers;
  for (std::uint32_t i = 0; i < list.Length(); i++) peers.devices.insert(list.Get(i).As<Napi::Number>().Int32Value());
  return peers;
}

}  // namespace

Napi::Error currentError(Napi::Env env) {
  try {
    throw;
  } catch (const Napi::Error& error) {
    return error;
  } catch (const BackendError& error) {
    return coded(env, "ERR_CUDA", error.what(), error.code);
  } catch (const CudaUnavailable& error) {
    return coded(env, "ERR_CUDA_UNAVAILABLE", error.what(), error.cudaCode);
  } catch (const OutOfMemory& error) {
    return coded(env, "ERR_OUT_OF_MEMORY", error.what());
  } catch (const PoolClosed& error) {
    return coded(env, "ERR_ALLOCATOR_CLOSED", error.what());
  } catch (const BufferGone& error) {
    return coded(env, "ERR_BUFFER_FREED", error.what());
  } catch (const InvalidState& error) {
    return coded(env, "ERR_INVALID_STATE", error.what());
  } catch (const WrongState& error) {
    return coded(env, "ERR_INVALID_STATE", error.what());
  } catch (const std::out_of_range& error) {
    Napi::RangeError refusal = Napi::RangeError::New(env, error.what());
    // The mark of isBadArgument() in lib/common/errors.ts.
    refusal.Value().DefineProperty(Napi::PropertyDescriptor::Value(Napi::Symbol::For(env, "cuda-allocator.badArgument"),
                                                                   Napi::Boolean::New(env, true)));
    return refusal;
  } catch (const std::bad_alloc&) {
    return coded(env, "ERR_MEMORY_ALLOCATION_FAILED", "the process is out of host memory");
  } catch (const std::exception& error) {
    return Napi::Error::New(env, error.what());
  }
}

Bytes toBytes(Napi::Value value) {
  const double bytes = value.As<Napi::Number>().DoubleValue();
  if (!(bytes >= 0)) throw std::out_of_range("Expected a number of bytes");
  return bytes > 0x1p53 ? kUnlimited : static_cast<Bytes>(bytes);
}

std::span<std::uint8_t> toSpan(Napi::Value value) {
  napi_typedarray_type type = napi_int8_array;
  std::size_t length = 0;
  void* data = nullptr;
  const napi_status status = napi_get_typedarray_info(value.Env(), value, &type, &length, &data, nullptr, nullptr);
  if (status != napi_ok || type != napi_uint8_array) throw Napi::TypeError::New(value.Env(), "Expected a Uint8Array");
  return {static_cast<std::uint8_t*>(data), length};
}

// lib/pools/options.ts has checked these.
Options toOptions(Napi::Value value) {
  const auto object = value.As<Napi::Object>();
  Options options;
  const auto read = [&](const char* name, auto& field, auto convert) {
    if (const Napi::Value given = object.Get(name); !given.IsUndefined()) field = convert(given);
  };
  read("splitThreshold", options.splitThreshold, toBytes);
  read("recycleThreshold", options.recycleThreshold, toBytes);
  read("limit", options.limit, toLimit);
  read("maxCached", options.maxCached, toBytes);
  read("headroom", options.headroom, toBytes);
  read("pinnedLimit", options.pinnedLimit, toLimit);
  read("idleTimeout", options.idleTimeout, toDuration);
  read("sleepAfter", options.sleepAfter, toSleepAfter);
  read("virtualMemory", options.virtualMemory, toVirtualMemory);
  read("backend", options.backend, toBackend);
  read("peers", options.peers, toPeers);
  read("retain", options.retain, [](Napi::Value flag) { return flag.As<Napi::Boolean>().Value(); });
  return options;
}

Collect toCollect(Napi::Value value) {
  if (!value.IsBoolean()) return Collect::All;
  return value.As<Napi::Boolean>().Value() ? Collect::Safe : Collect::None;
}

Napi::Uint32Array toSlotArray(Napi::Env env, const std::vector<std::uint32_t>& ids) {
  auto slots = Napi::Uint32Array::New(env, ids.size());
  std::ranges::copy(ids, slots.Data());
  return slots;
}

std::shared_ptr<Stream> toStream(ThreadState& state, Napi::Value value) {
  return value.IsUndefined() ? nullptr : state.streams.at(value.As<Napi::Number>().Uint32Value());
}

void Exports::addRaw(const char* name, napi_callback callback) {
  napi_value function = nullptr;
  const napi_status status = napi_create_function(target_.Env(), name, NAPI_AUTO_LENGTH, callback, nullptr, &function);
  NAPI_THROW_IF_FAILED_VOID(target_.Env(), status);
  target_.Set(name, function);
}

}  // namespace cuda_allocator::binding
