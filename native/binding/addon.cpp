// The addon's entry point. lib/binding/native.ts describes what it exports.
#include "backend/platform.h"
#include "binding/glue.h"

namespace {

using namespace cuda_allocator;           // NOLINT(google-build-using-namespace)
using namespace cuda_allocator::binding;  // NOLINT(google-build-using-namespace)

Napi::Object initialize(Napi::Env env, Napi::Object target) {
  platform::stayLoaded();
  auto* state = new ThreadState(env);
  auto* arguments =
      new Napi::Reference<Napi::ArrayBuffer>(Napi::Persistent(Napi::ArrayBuffer::New(env, sizeof(HotArguments))));
  env.AddCleanupHook([state, arguments] {
    state->end();
    delete state;
    delete arguments;
  });
  NAPI_THROW_IF_FAILED(env, napi_set_instance_data(env, state, nullptr, nullptr), target);
  state->arguments = static_cast<HotArguments*>(arguments->Value().Data());
  target.Set("hotBytes", Napi::Float64Array::New(env, 2, arguments->Value(), offsetof(HotArguments, bytes)));
  target.Set("hotPointer", Napi::TypedArrayOf<std::uint64_t>::New(
                               env, 1, arguments->Value(), offsetof(HotArguments, pointer), napi_biguint64_array));
  target.Set("hot", Napi::Int32Array::New(env, 5, arguments->Value(), offsetof(HotArguments, slot)));

  Exports exports(target, *state);
  exportEnvironment(exports);
  exportPools(exports);
  exportBuffers(exports);
  exportCopying(exports);
  exportViews(exports);
  exportTransferring(exports);
  exportTrackers(exports);
  exportCollectionRequests(exports);
  exportResizing(exports);
  exportSharing(exports);
  exportStreams(exports);
  exportWaits(exports);
  exportQueueing(exports);
  exportObserving(exports);
  exportRawDriver(exports);
  exportUses(exports);
  exportSessions(exports);
  return target;
}

}  // namespace

NODE_API_MODULE(cuda_allocator, initialize)
