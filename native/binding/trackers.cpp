// Watches trackers with weak references. Unlike finalizers, these can be polled in a loop that never yields.
#include "binding/glue.h"

namespace cuda_allocator::binding {
namespace {

napi_value trackerOf(ThreadState& state, const Slot& slot) {
  napi_value tracker = nullptr;
  napi_get_reference_value(state.env, slot.tracker, &tracker);
  return tracker;
}

bool unreachable(ThreadState& state, const Slot& slot) {
  const Napi::HandleScope scope(state.env);
  return trackerOf(state, slot) == nullptr;
}

Napi::Uint32Array toSlotArray(Napi::Env env, const std::vector<std::uint32_t>& ids) {
  auto slots = Napi::Uint32Array::New(env, ids.size());
  std::copy(ids.begin(), ids.end(), slots.Data());
  return slots;
}

Napi::Value watch(ThreadState& state, const Info& info) {
  napi_ref tracker = nullptr;
  NAPI_THROW_IF_FAILED(info.Env(), napi_create_reference(info.Env(), info[0], 0, &tracker), {});
  return toNumber(info.Env(), state.slots.add({.tracker = tracker}));
}

void rewatch(ThreadState& state, const Info& info) {
  Slot& slot = state.slots.at(idAt(info, 0));
  napi_ref instead = nullptr;
  NAPI_THROW_IF_FAILED_VOID(info.Env(), napi_create_reference(info.Env(), info[1], 0, &instead));
  napi_delete_reference(info.Env(), std::exchange(slot.tracker, instead));
}

// Frees the buffers whose trackers are gone, except those whose address may still be in use.
Napi::Value sweep(ThreadState& state, const Info& info) {
  state.hideAddress();
  std::vector<std::uint32_t> collected;
  Bytes collectedBytes = 0;
  Bytes sparedBytes = 0;
  Bytes sparedInPoolBytes = 0;
  const std::uint32_t named = info[0].IsUndefined() ? Slot::kPools : idAt(info, 0);
  for (std::uint32_t id = 0; id < state.slots.limit(); id++) {
    Slot* slot = state.slots.find(id);
    if (!slot || (slot->block && !state.pools.at(slot->pool()).collect) || !unreachable(state, *slot)) continue;
    if (slot->block && slot->exposedIn(state.addressEpoch)) {
      sparedBytes += slot->block->requested();
      if (slot->pool() == named) sparedInPoolBytes += slot->block->requested();
      continue;
    }
    if (slot->block) {
      collected.push_back(id);
      collectedBytes += slot->block->requested();
      state.freeOnceUnviewed(id, FreeCause::Collected);
    }
    state.removeSlot(id);
  }
  Napi::Object result = Napi::Object::New(info.Env());
  result.Set("collectedSlots", toSlotArray(info.Env(), collected));
  result.Set("collectedBytes", toNumber(info.Env(), collectedBytes));
  result.Set("sparedBytes", toNumber(info.Env(), sparedBytes));
  result.Set("sparedInPoolBytes", toNumber(info.Env(), sparedInPoolBytes));
  result.Set("trackers", toNumber(info.Env(), state.slots.size()));
  return result;
}

void endAddressEpoch(ThreadState& state, const Info& /*info*/) {
  state.hideAddress();
  state.addressEpoch = (state.addressEpoch % Slot::kLastEpoch) + 1;
}

// Which of this thread's buffers a call means: one pool's (its id), the shared pools' ("shared"), or all ("all").
template <class Visit>
void forEachBuffer(ThreadState& state, Napi::Value which, Visit visit) {
  const PoolPtr only = which.IsNumber() ? state.pools.at(which.As<Napi::Number>().Uint32Value()).pool : nullptr;
  const bool all = !only && which.As<Napi::String>().Utf8Value() == "all";
  for (std::uint32_t id = 0; id < state.slots.limit(); id++) {
    const Slot* slot = state.slots.find(id);
    if (!slot || !slot->block) continue;
    const ManagedPool& pool = *state.pools.at(slot->pool()).pool;
    if (only ? &pool == only.get() : all || pool.role != ManagedPool::Role::Private) visit(id, *slot, pool);
  }
}

// Five numbers a buffer: slot, address, length, device, and whether it is pinned.
Napi::Value listBuffers(ThreadState& state, const Info& info) {
  std::vector<double> rows;
  forEachBuffer(state, info[0], [&](std::uint32_t id, const Slot& slot, const ManagedPool& pool) {
    rows.insert(rows.end(), {static_cast<double>(id), static_cast<double>(slot.block->address),
                             static_cast<double>(slot.block->requested()), static_cast<double>(pool.ordinal),
                             pool.role == ManagedPool::Role::Pinned ? 1.0 : 0.0});
  });
  auto result = Napi::Float64Array::New(info.Env(), rows.size());
  std::copy(rows.begin(), rows.end(), result.Data());
  return result;
}

Napi::Value trackerAt(ThreadState& state, const Info& info) {
  napi_value tracker = trackerOf(state, state.slots.at(idAt(info, 0)));
  return tracker ? Napi::Value(info.Env(), tracker) : info.Env().Undefined();
}

Napi::Value unmovedViews(ThreadState& state, const Info& info) {
  std::vector<std::uint32_t> unmoved;
  for (const auto& [id, guard] : state.viewGuards) {
    const Napi::HandleScope scope(state.env);
    napi_value tracker = trackerOf(state, state.slots.at(id));
    if (!tracker) continue;
    const Napi::Value view = Napi::Object(state.env, tracker).Get("view");
    if (view.IsArrayBuffer() && !view.As<Napi::ArrayBuffer>().IsDetached()) unmoved.push_back(id);
  }
  return toSlotArray(info.Env(), unmoved);
}

void forgetView(ThreadState& state, const Info& info) { state.viewGuards.erase(idAt(info, 0)); }

// Frees a buffer that the user did not name, and ends its tracker for good.
void revoke(ThreadState& state, const Info& info) {
  if (state.slots.at(idAt(info, 0)).block) state.freeOnceUnviewed(idAt(info, 0), FreeCause::Swept);
  state.removeSlot(idAt(info, 0));
}

// V8's flags belong to the process. The lock is native so that terminating a worker cannot leave it held.
Napi::Value withFlagLock(ThreadState& /*state*/, const Info& info) {
  static std::mutex& mutex = *new std::mutex();
  const std::lock_guard lock(mutex);
  napi_value result = nullptr;
  napi_call_function(info.Env(), info.This(), info[0], 0, nullptr, &result);
  return {info.Env(), result};
}

}  // namespace

void exportTrackers(Exports& exports) {
  exports.add<watch>("watch");
  exports.add<rewatch>("rewatch");
  exports.add<sweep>("sweep");
  exports.add<endAddressEpoch>("endAddressEpoch");
  exports.add<listBuffers>("listBuffers");
  exports.add<trackerAt>("trackerAt");
  exports.add<unmovedViews>("unmovedViews");
  exports.add<forgetView>("forgetView");
  exports.add<revoke>("revoke");
  exports.add<withFlagLock>("withFlagLock");
}

}  // namespace cuda_allocator::binding
