// Handing a pool to ONNX Runtime.
#include "binding/glue.h"
#include "binding/notifier.h"
#include "onnxruntime/attach.h"
#include "onnxruntime/work.h"

namespace cuda_allocator::binding {

// A load or a run, from its call until it settles.
struct ModelWork {
  struct UsedPool {
    explicit UsedPool(const PoolPtr& pool) : pool(pool), use(pool->use()) {}
    PoolPtr pool;
    Pool::Use use;
  };
  std::list<UsedPool> pools;
  std::optional<ort::Work> onThisThread;
};

namespace {

// (whether the session is a CUDA one, device, and whether it is parallel if this thread will do the work)
Napi::Value beginModelWork(ThreadState& state, const Info& info) {
  const auto work = std::make_shared<ModelWork>();
  for (const PoolPtr& pool :
       ort::poolsOfSession(flagAt(info, 0) ? BackendKind::Cuda : BackendKind::Host, intAt(info, 1)))
    work->pools.emplace_back(pool);
  if (!info[2].IsUndefined()) work->onThisThread.emplace(flagAt(info, 2));
  return toNumber(info.Env(), state.modelWorks.add(work));
}

// Returns 0, or the id of the refusal that the work went on beyond.
Napi::Value endModelWork(ThreadState& state, const Info& info) {
  const std::shared_ptr<ModelWork> work = state.modelWorks.at(idAt(info, 0));
  state.modelWorks.remove(idAt(info, 0));
  const std::optional<ort::Refusal> failure = work->onThisThread ? work->onThisThread->failure() : std::nullopt;
  return toNumber(info.Env(), failure ? failure->id : 0);
}

void attachOnnxRuntime(ThreadState& state, const Info& info) {
  ort::attach(info[0].As<Napi::String>(), state.pools.at(idAt(info, 1)).pool, flagAt(info, 2));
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
  exports.add<beginModelWork>("beginModelWork");
  exports.add<endModelWork>("endModelWork");
  exports.add<onRefusal>("onRefusal");
  exports.add<drainRefusals>("drainRefusals");
}

}  // namespace cuda_allocator::binding
