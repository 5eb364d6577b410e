// Opening, configuring, reading and closing pools.
#include <unordered_set>

#include "backend/cuda_device.h"
#include "binding/glue.h"
#include "include/cuda_allocator.h"
#include "runtime/configuration.h"
#include "runtime/transfers.h"

namespace cuda_allocator::binding {
namespace {

Configuration& configuration() { return Configuration::instance(); }
PoolRegistry& registry() { return PoolRegistry::instance(); }

Napi::Value describe(Napi::Env env, ThreadState& state, const PoolPtr& pool) {
  Napi::Object result = Napi::Object::New(env);
  result.Set("backend", nameOf(pool->backend.kind));
  result.Set("device", pool->ordinal);
  const std::string& reason = pool->backend.fallbackReason;
  if (!reason.empty() && configuration().firstFallback()) result.Set("warning", reason);
  result.Set("key", pool->id);
  result.Set("id", state.addPool(pool));
  return result;
}

Napi::Value toThreshold(Napi::Env env, Bytes bytes) { return bytes == kUnlimited ? env.Null() : toNumber(env, bytes); }

Napi::Value statsOf(Napi::Env env, ManagedPool& pool) { return toStats(env, pool, pool.stats()); }

void configure(ThreadState& /*state*/, const Info& info) {
  registry().configure(toOptions(info[0]), info[1].IsUndefined() ? std::nullopt : std::optional(intAt(info, 1)));
}

Napi::Value openDefault(ThreadState& state, const Info& info) {
  return describe(info.Env(), state, registry().defaultPool(intAt(info, 0)));
}

Napi::Value openPinned(ThreadState& state, const Info& info) {
  return describe(info.Env(), state, registry().pinnedPool(configuration().backend()));
}

Napi::Value openPrivate(ThreadState& state, const Info& info) {
  return describe(info.Env(), state, createPrivatePool(toOptions(info[0]), intAt(info, 1)));
}

Napi::Value reconfigure(ThreadState& state, const Info& info) {
  const PoolPtr pool = poolAt(state, info);
  state.hideAddress();  // it may have been given sleepAfter
  const PoolPtr result = reconfigurePrivatePool(pool, toOptions(info[1]));
  return result == pool ? info.Env().Undefined() : describe(info.Env(), state, result);
}

void forgetPool(ThreadState& state, const Info& info) {
  const PoolPtr pool = poolAt(state, info);
  state.forgetPool(idAt(info, 0));
  if (pool->role != ManagedPool::Role::Private) return;
  pool->waitForReplays();
  pool->close();
  // A borrowed stream was usually capturing when a retaining pool last saw it.
  if (flagAt(info, 1)) pool->emptyCache(pool->settings().retain ? Waiting::DeviceAlways : Waiting::Device);
}

Napi::Value poolClosed(ThreadState& state, const Info& info) {
  return Napi::Boolean::New(info.Env(), poolAt(state, info)->closed());
}

void setCollect(ThreadState& state, const Info& info) {
  const Collect collect = toCollect(info[1]);
  if (std::exchange(state.pools.at(idAt(info, 0)).collect, collect) != collect) state.forgetLastSweep();
}

Napi::Value stats(ThreadState& state, const Info& info) { return statsOf(info.Env(), *poolAt(state, info)); }

Napi::Value pinnedStats(ThreadState& /*state*/, const Info& info) {
  return statsOf(info.Env(), *registry().peekPinnedPool());
}

Napi::Value usage(ThreadState& state, const Info& info) {
  const Counters count = poolAt(state, info)->counters();
  Napi::Object result = Napi::Object::New(info.Env());
  result.Set("allocatedBytes", toNumber(info.Env(), count.allocatedBytes));
  result.Set("limitBytes", toNumber(info.Env(), count.limitBytes));
  return result;
}

void setDeviceMemory(Napi::Object target, ManagedPool& pool, bool mayAsk) {
  const Stats stats = pool.stats();
  // The host backend is as large as its limit says.
  const bool resized = pool.backend.kind == BackendKind::Host && pool.role != ManagedPool::Role::Pinned &&
                       stats.limitBytes != stats.totalBytes;
  const Napi::Env env = target.Env();
  target.Set("totalBytes", toNumber(env, resized ? stats.limitBytes : stats.totalBytes));
  if (resized) {
    target.Set("freeBytes", toNumber(env, minusOrZero(stats.limitBytes, stats.reservedBytes)));
  } else {
    target.Set("freeBytes", mayAsk ? toNumberOrNull(env, pool.deviceFreeBytes()) : env.Null());
  }
}

Napi::Value deviceMemory(ThreadState& state, const Info& info) {
  const PoolPtr& pool = poolAt(state, info);
  const Napi::Object result = Napi::Object::New(info.Env());
  setDeviceMemory(result, *pool, flagAt(info, 1) || openDevice(pool->backend, pool->ordinal)->hasContext());
  Bytes inOtherPools = 0;
  Bytes live = pool->counters().requestedBytes;
  for (const PoolPtr& other : pool->othersOnDevice()) {
    inOtherPools += other->counters().reservedBytes;
    live += other->counters().requestedBytes;
  }
  result.Set("liveInAllPoolsBytes", toNumber(info.Env(), live));
  result.Set("otherPoolBytes", toNumber(info.Env(), inOtherPools));
  result.Set("headroomBytes", toNumber(info.Env(), pool->settings().headroom));
  result.Set("lentBytes", toNumber(info.Env(), pool->lentBytes()));
  result.Set("absentBytes", toNumber(info.Env(), pool->absentBytes()));
  return result;
}

void resetPeaks(ThreadState& state, const Info& info) { poolAt(state, info)->resetPeaks(); }
void reportFailure(ThreadState& state, const Info& info) {
  poolAt(state, info)
      ->reportFailure(toBytes(info[1]), toStream(state, info[2]).get(), info[3].As<Napi::String>().Utf8Value());
}
void countForcedCollection(ThreadState& state, const Info& info) { poolAt(state, info)->countForcedCollection(); }
void validate(ThreadState& state, const Info& info) { poolAt(state, info)->validate(); }

Napi::Value emptyCache(ThreadState& state, const Info& info) {
  return toNumber(info.Env(), info[0].IsUndefined() ? registry().emptyCache() : poolAt(state, info)->emptyCache());
}

// Only in one pool, if one is named.
Owns ownedByThisThread(ThreadState& state, Napi::Value pool) {
  const std::int64_t only = pool.IsUndefined() ? -1 : pool.As<Napi::Number>().Int64Value();
  std::unordered_set<const Block*> blocks;
  for (std::uint32_t id = 0; id < state.slots.limit(); id++) {
    const Slot* slot = state.slots.find(id);
    if (slot && slot->block && (only < 0 || slot->pool() == only) && !state.isReadByRun(slot->block))
      blocks.insert(slot->block);
  }
  return [blocks = std::move(blocks)](const Block& block) { return blocks.contains(&block); };
}

Napi::Value compact(ThreadState& state, const Info& info) {
  state.hideAddress();  // a failure may leave it unmapped
  const Owns owns = ownedByThisThread(state, info[0]);
  if (!info[0].IsUndefined()) return toNumber(info.Env(), poolAt(state, info)->relocator().compact(owns));
  Bytes released = 0;
  for (const PoolPtr& pool : registry().sharedPools()) released += pool->relocator().compact(owns);
  return toNumber(info.Env(), released);
}

Napi::Value compactableBytes(ThreadState& state, const Info& info) {
  try {
    return toNumber(
        info.Env(),
        poolAt(state, info)->relocator().compactableBytes(ownedByThisThread(state, info.Env().Undefined())));
  } catch (const BackendError&) {
    return toNumber(info.Env(), 0);  // compact() would fail too
  }
}

Napi::Value cApi(ThreadState& /*state*/, const Info& info) {
  static constexpr napi_type_tag kTag = CUDA_ALLOCATOR_TYPE_TAG;
  auto* table = const_cast<cuda_allocator_api*>(cuda_allocator_get_api(CUDA_ALLOCATOR_API_VERSION));
  const auto result = Napi::External<cuda_allocator_api>::New(info.Env(), table);
  result.TypeTag(&kTag);
  return result;
}

Napi::Value devicesInUse(ThreadState& /*state*/, const Info& info) {
  Napi::Array result = Napi::Array::New(info.Env());
  for (const PoolPtr& pool : registry().sharedPools()) {
    if (pool->role == ManagedPool::Role::Default) result.Set(result.Length(), pool->ordinal);
  }
  return result;
}

// Null on the host backend.
std::shared_ptr<CudaDevice> openCudaDevice(const ChosenBackend& backend, int ordinal) {
  if (backend.kind != BackendKind::Cuda) return nullptr;
  return std::static_pointer_cast<CudaDevice>(openDevice(backend, ordinal));
}

Napi::Value computeCapabilityOf(Napi::Env env, const std::shared_ptr<CudaDevice>& device) {
  if (!device) return env.Null();
  const std::pair<int, int> version = device->computeCapability();
  Napi::Object result = Napi::Object::New(env);
  result.Set("major", version.first);
  result.Set("minor", version.second);
  return result;
}

// (pool, function). The device is held throughout, so that a shutdown() meanwhile cannot destroy the current context.
Napi::Value withContext(ThreadState& state, const Info& info) {
  const std::shared_ptr<CudaDevice> device = openCudaDevice(poolAt(state, info)->backend, poolAt(state, info)->ordinal);
  std::optional<cu::CurrentContext> current;
  if (device) current.emplace(device->context());
  // What the function throws stays pending, and so does a worker's termination.
  napi_value result = nullptr;
  napi_call_function(info.Env(), info.Env().Undefined(), info[1], 0, nullptr, &result);
  return {info.Env(), result};
}

Napi::Value devices(ThreadState& /*state*/, const Info& info) {
  const Napi::Env env = info.Env();
  const ChosenBackend backend = configuration().backend();
  Napi::Array result = Napi::Array::New(env);
  for (int ordinal = 0; ordinal < backend.deviceCount; ordinal++) {
    const DeviceReport report = openDevice(backend, ordinal)->report();
    Napi::Object device = Napi::Object::New(env);
    device.Set("device", ordinal);
    device.Set("backend", nameOf(backend.kind));
    device.Set("name", report.name);
    device.Set("computeCapability", computeCapabilityOf(env, openCudaDevice(backend, ordinal)));
    device.Set("totalBytes", toNumber(env, report.totalBytes));
    device.Set("freeBytes", toNumberOrNull(env, report.freeBytes));
    if (const PoolPtr pool = backend.kind == BackendKind::Host ? registry().defaultPool(0) : nullptr)
      setDeviceMemory(device, *pool, true);
    device.Set("utilization", toNumberOrNull(env, report.utilization));
    device.Set("processBytes", toNumberOrNull(env, report.processBytes));
    result.Set(result.Length(), device);
  }
  return result;
}

Napi::Value shutdown(ThreadState& /*state*/, const Info& info) {
  if (flagAt(info, 0)) Transfers::instance().freeUnclaimed([](const auto& /*offered*/) { return true; });
  return toNumber(info.Env(), registry().shutdown());
}

}  // namespace

Napi::Value toStats(Napi::Env env, const ManagedPool& pool, const Stats& stats) {
  const std::string& reason = pool.backend.fallbackReason.empty() ? stats.fallbackReason : pool.backend.fallbackReason;
  Napi::Object result = Napi::Object::New(env);
  result.Set("backend", nameOf(pool.backend.kind));
  result.Set("device", pool.ordinal);
  result.Set("virtualMemory", stats.virtualMemory);
  result.Set("fallbackReason", reason.empty() ? env.Null() : Napi::String::New(env, reason));
  result.Set("splitThreshold", toThreshold(env, stats.splitThreshold));
  result.Set("recycleThreshold", toThreshold(env, stats.recycleThreshold));
#define CUDA_ALLOCATOR_SET(name) result.Set(#name, toNumber(env, stats.name));
  CUDA_ALLOCATOR_COUNTERS(CUDA_ALLOCATOR_SET)
#undef CUDA_ALLOCATOR_SET
  result.Set("swapMs", stats.swapTime.count());
  result.Set("asleep", stats.asleep);
  return result;
}

Napi::Value toLabelledBuffers(Napi::Env env, const std::vector<LabelledBuffer>& buffers) {
  Napi::Array result = Napi::Array::New(env);
  for (const LabelledBuffer& buffer : buffers) {
    Napi::Object entry = Napi::Object::New(env);
    entry.Set("address", toNumber(env, buffer.address));
    entry.Set("byteLength", toNumber(env, buffer.bytes));
    entry.Set("label", *buffer.label);
    result.Set(result.Length(), entry);
  }
  return result;
}

Napi::Value toRefusal(Napi::Env env, const Refusal& refusal) {
  const PoolPtr pool = refusal.pool.lock();
  if (!pool) return env.Undefined();
  Napi::Object result = Napi::Object::New(env);
  result.Set("bytes", toNumber(env, refusal.bytes));
  result.Set("key", pool->id);
  result.Set("stats", toStats(env, *pool, refusal.stats));
  result.Set("sessionBuffers", toLabelledBuffers(env, refusal.sessionBuffers));
  return result;
}

void exportPools(Exports& exports) {
  exports.add<configure>("configure");
  exports.add<openDefault>("openDefault");
  exports.add<openPinned>("openPinned");
  exports.add<openPrivate>("openPrivate");
  exports.add<reconfigure>("reconfigure");
  exports.add<forgetPool>("forgetPool");
  exports.add<poolClosed>("poolClosed");
  exports.add<setCollect>("setCollect");
  exports.add<stats>("stats");
  exports.add<pinnedStats>("pinnedStats");
  exports.add<usage>("usage");
  exports.add<deviceMemory>("deviceMemory");
  exports.add<resetPeaks>("resetPeaks");
  exports.add<reportFailure>("reportFailure");
  exports.add<countForcedCollection>("countForcedCollection");
  exports.add<validate>("validate");
  exports.add<emptyCache>("emptyCache");
  exports.add<compact>("compact");
  exports.add<compactableBytes>("compactableBytes");
  exports.add<cApi>("cApi");
  exports.add<devicesInUse>("devicesInUse");
  exports.add<devices>("devices");
  exports.add<withContext>("withContext");
  exports.add<shutdown>("shutdown");
}

}  // namespace cuda_allocator::binding
