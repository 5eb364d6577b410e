// Watches trackers with weak references. Unlike finalizers, these can be polled in a loop that never yields.
#include "binding/glue.h"

namespace cuda_allocator::binding {
namespace {

bool unreachable(ThreadState& state, const Slot& slot) {
  const Napi::HandleScope scope(state.env);
  return state.watchedBy(slot) == nullptr;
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
  Bytes leakedBytes = 0;
  for (std::uint32_t id = 0; id < state.slots.limit(); id++) {
    Slot* slot = state.slots.find(id);
    const PoolEntry* entry = slot && slot->block ? &state.pools.at(slot->pool()) : nullptr;
    if (!slot || (entry && entry->collect == Collect::None) || !unreachable(state, *slot)) continue;
    if (entry && slot->handedOut() && slot->block->requested() > 0) {
      const bool mayGo = entry->collect == Collect::All || entry->pool->retireAddressOf(*slot->block);
      if (!mayGo || slot->handedOutIn(state.addressEpoch)) {
        (mayGo ? sparedBytes : leakedBytes) += slot->block->requested();
        continue;
      }
    }
    if (slot->block) {
      collected.push_back(id);
      collectedBytes += slot->block->requested();
      state.freeOnceUnviewed(id, FreeCause::Collected);
    }
    state.removeSlot(id);
  }
  state.forgetLastSweep();
  if (sparedBytes == 0) napi_create_reference(info.Env(), Napi::Object::New(info.Env()), 0, &state.sinceSweep);
  Napi::Object result = Napi::Object::New(info.Env());
  result.Set("collectedSlots", toSlotArray(info.Env(), collected));
  result.Set("collectedBytes", toNumber(info.Env(), collectedBytes));
  result.Set("sparedBytes", toNumber(info.Env(), sparedBytes));
  result.Set("leakedBytes", toNumber(info.Env(), leakedBytes));
  result.Set("trackers", toNumber(info.Env(), state.slots.size()));
  return result;
}

Napi::Value sweepIsCurrent(ThreadState& state, const Info& info) {
  napi_value witness = nullptr;
  if (state.sinceSweep) napi_get_reference_value(info.Env(), state.sinceSweep, &witness);
  return Napi::Boolean::New(info.Env(), witness != nullptr);
}

void endAddressEpoch(ThreadState& state, const Info& /*info*/) {
  state.hideAddress();
  state.addressEpoch = (state.addressEpoch % Slot::kLastEpoch) + 1;
}

// Six numbers for each of this thread's buffers in some pools: slot, address, length, device, whether it is pinned,
// and whether it is unreachable but kept, as its address was handed out.
Napi::Value listBuffers(ThreadState& state, const Info& info) {
  const PoolSelection selection(state, info[0]);
  state.noteAddressRead();
  std::vector<double> rows;
  const auto add = [&](auto... fields) { (rows.push_back(static_cast<double>(fields)), ...); };
  for (std::uint32_t id = 0; id < state.slots.limit(); id++) {
    const Slot* slot = state.slots.find(id);
    if (!slot || !slot->block) continue;
    const ManagedPool& pool = *state.pools.at(slot->pool()).pool;
    if (!selection.has(pool)) continue;
    add(id, slot->block->address, slot->block->requested(), pool.ordinal, pool.role == ManagedPool::Role::Pinned,
        slot->handedOut() && unreachable(state, *slot));
  }
  auto result = Napi::Float64Array::New(info.Env(), rows.size());
  std::copy(rows.begin(), rows.end(), result.Data());
  return result;
}

Napi::Value trackerAt(ThreadState& state, const Info& info) {
  napi_value tracker = state.watchedBy(state.slots.at(idAt(info, 0)));
  return tracker ? Napi::Value(info.Env(), tracker) : info.Env().Undefined();
}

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
  exports.add<sweepIsCurrent>("sweepIsCurrent");
  exports.add<endAddressEpoch>("endAddressEpoch");
  exports.add<listBuffers>("listBuffers");
  exports.add<trackerAt>("trackerAt");
  exports.add<revoke>("revoke");
  exports.add<withFlagLock>("withFlagLock");
}

}  // namespace cuda_allocator::binding
