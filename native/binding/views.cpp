// ArrayBuffers over pinned memory. Node may be sending or compressing one at any time, so none is ever detached: the
// memory of a freed buffer goes back to its pool only once its view is gone.
#include <tuple>

#include "binding/contents.h"
#include "binding/glue.h"
#include "runtime/errors.h"

namespace cuda_allocator::binding {
namespace {

Napi::Error viewForbidden(Napi::Env env) {
  const Napi::Error error =
      Napi::Error::New(env,
                       "A PinnedBuffer has no `bytes` here, as this runtime forbids external ArrayBuffers (Electron "
                       "does). Use its write() and read(). Native code can use its `ptr`.");
  error.Set("code", "ERR_FEATURE_UNAVAILABLE_ON_PLATFORM");
  return error;
}

Napi::Value openView(ThreadState& state, const Info& info) {
  const std::uint32_t id = idAt(info, 0);
  if (state.buffer(id).pool->role != ManagedPool::Role::Pinned) throw InvalidState("only pinned memory has a view");
  const Buffer buffer = prepareRead(state, {id, 0, state.buffer(id).block->requested()});
  if (buffer.block->requested() == 0) return Napi::ArrayBuffer::New(info.Env(), 0);

  // The view's finalizer holds the guard. The C call is used because the C++ wrapper hides why it failed.
  using Guard = std::shared_ptr<BlockGuard>;
  auto guard = std::make_unique<Guard>(std::make_shared<BlockGuard>());
  state.viewGuards[id] = *guard;
  napi_value view = nullptr;
  const napi_status status = napi_create_external_arraybuffer(
      info.Env(), toPointer(buffer.block->address), buffer.block->requested(),
      [](auto /*env*/, void* /*data*/, void* held) { delete static_cast<Guard*>(held); }, guard.get(), &view);
  if (status == napi_ok) {
    std::ignore = guard.release();
    return {info.Env(), view};
  }
  state.viewGuards.erase(id);
  throw status == napi_no_external_buffers_allowed ? viewForbidden(info.Env()) : Napi::Error::New(info.Env());
}

void freeOnceUnviewed(ThreadState& state, const Info& info) { state.freeOnceUnviewed(idAt(info, 0), FreeCause::Swept); }

// A slot watches a tracker that has the view or, once its buffer is freed, the view itself.
Napi::Value unmovedViews(ThreadState& state, const Info& info) {
  std::vector<std::uint32_t> unmoved;
  for (const auto& [id, guard] : state.viewGuards) {
    const Napi::HandleScope scope(state.env);
    Napi::Value view(state.env, state.watchedBy(state.slots.at(id)));
    if (view.IsEmpty()) continue;
    if (!view.IsArrayBuffer()) view = view.As<Napi::Object>().Get("view");
    if (view.IsArrayBuffer() && !view.As<Napi::ArrayBuffer>().IsDetached()) unmoved.push_back(id);
  }
  return toSlotArray(info.Env(), unmoved);
}

void forgetView(ThreadState& state, const Info& info) {
  const auto entry = state.viewGuards.extract(idAt(info, 0));
  if (const std::shared_ptr<BlockGuard> guard = entry ? entry.mapped().lock() : nullptr) guard->freeOrphan();
}

Napi::Value freedViewBytes(ThreadState& state, const Info& info) { return toNumber(info.Env(), *state.freedViewBytes); }

}  // namespace

void exportViews(Exports& exports) {
  exports.add<openView>("openView");
  exports.add<freeOnceUnviewed>("freeOnceUnviewed");
  exports.add<unmovedViews>("unmovedViews");
  exports.add<forgetView>("forgetView");
  exports.add<freedViewBytes>("freedViewBytes");
}

}  // namespace cuda_allocator::binding
