// Handing a pool to ONNX Runtime.
#include "binding/glue.h"
#include "binding/notifier.h"
#include "onnxruntime/attach.h"

namespace cuda_allocator::binding {
namespace {

void attachOnnxRuntime(ThreadState& state, const Info& info) {
  ort::attach(info[0].As<Napi::String>(), state.pools.at(idAt(info, 1)).pool);
}

void onRefusal(ThreadState& state, const Info& info) {
  state.refusals.emplace([notifier = Notifier::create(info[0].As<Napi::Function>())] { notifier->notify(0); });
}

Napi::Value drainRefusals(ThreadState& state, const Info& info) {
  Napi::Array result = Napi::Array::New(info.Env());
  for (const ort::Refusal& refusal : state.refusals ? state.refusals->take() : std::deque<ort::Refusal>()) {
    const PoolPtr pool = refusal.pool.lock();
    if (!pool) continue;
    Napi::Object entry = Napi::Object::New(info.Env());
    entry.Set("id", refusal.id);
    entry.Set("bytes", toNumber(info.Env(), refusal.bytes));
    entry.Set("stats", toStats(info.Env(), *pool, refusal.stats));
    result.Set(result.Length(), entry);
  }
  return result;
}

}  // namespace

void exportOnnxRuntime(Exports& exports) {
  exports.add<attachOnnxRuntime>("attachOnnxRuntime");
  exports.add<onRefusal>("onRefusal");
  exports.add<drainRefusals>("drainRefusals");
}

}  // namespace cuda_allocator::binding
