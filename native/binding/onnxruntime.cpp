// Handing a pool to ONNX Runtime.
#include "binding/glue.h"
#include "onnxruntime/attach.h"
#include "onnxruntime/work.h"

namespace cuda_allocator::binding {

// A load or a run, from its call until it settles.
struct ModelWork {
  struct UsedPool {
    explicit UsedPool(const PoolPtr& pool) : pool(pool), use(pool->relocator()) {}
    PoolPtr pool;
    Relocator::Use use;
  };
  std::list<UsedPool> pools;
  std::optional<ort::Work> onThisThread;
};

namespace {

// (whether the session is a CUDA one, device; if this thread will do the work, whether it is parallel and a load)
Napi::Value beginModelWork(ThreadState& state, const Info& info) {
  const auto work = std::make_shared<ModelWork>();
  for (const PoolPtr& pool :
       ort::poolsOfSession(flagAt(info, 0) ? BackendKind::Cuda : BackendKind::Host, intAt(info, 1)))
    work->pools.emplace_back(pool);
  const ort::Work::Kind kind = info[3].ToBoolean() ? ort::Work::Kind::Load : ort::Work::Kind::Other;
  if (!info[2].IsUndefined()) work->onThisThread.emplace(kind, flagAt(info, 2), state.feed.get());
  return toNumber(info.Env(), state.modelWorks.add(work));
}

// (work, whether it was a run that ended with its streams idle). Returns its failure, if a request failed.
Napi::Value endModelWork(ThreadState& state, const Info& info) {
  const std::shared_ptr<ModelWork> work = state.modelWorks.at(idAt(info, 0));
  state.modelWorks.remove(idAt(info, 0));
  if (!work->onThisThread) return info.Env().Undefined();
  if (info[1].ToBoolean()) work->onThisThread->shareStreams();
  const std::optional<ort::Work::Failure> failure = work->onThisThread->failure();
  if (!failure) return info.Env().Undefined();
  if (failure->wentBeyondLimit && !failure->refusal) std::rethrow_exception(failure->cause);
  Napi::Object result = Napi::Object::New(info.Env());
  if (failure->refusal) result.Set("refusal", toRefusal(info.Env(), *failure->refusal));
  result.Set("wentBeyondLimit", failure->wentBeyondLimit);
  return result;
}

void attachOnnxRuntime(ThreadState& state, const Info& info) {
  ort::attach(info[0].As<Napi::String>(), state.pools.at(idAt(info, 1)).pool, flagAt(info, 2));
}

}  // namespace

void exportOnnxRuntime(Exports& exports) {
  exports.add<attachOnnxRuntime>("attachOnnxRuntime");
  exports.add<beginModelWork>("beginModelWork");
  exports.add<endModelWork>("endModelWork");
}

}  // namespace cuda_allocator::binding
