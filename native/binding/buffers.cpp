// Allocating and freeing, and a buffer's address.
#include "binding/glue.h"
#include "runtime/sharing.h"

namespace cuda_allocator::binding {
namespace {

void throwCurrent(napi_env env) noexcept {
  try {
    currentError(env).ThrowAsJavaScriptException();
  } catch (...) {  // NOLINT(bugprone-empty-catch): the thread is being terminated
  }
}

// The hot calls take no JavaScript values, as converting them would cost more than the work.
napi_value allocateCached(napi_env env, napi_callback_info /*info*/) {
  ThreadState& state = ThreadState::of(env);
  HotArguments& arguments = *state.arguments;
  try {
    Slot& slot = state.slots.at(arguments.slot);
    const std::uint32_t pool = arguments.pool;
    PoolEntry& entry = state.pools.at(pool);
    Stream* stream = arguments.stream < 0 ? nullptr : state.streams.at(arguments.stream).get();
    if (Block* block = entry.pool->tryAllocate(static_cast<std::int64_t>(arguments.bytes), stream)) {
      state.attach(slot, pool, entry, block);
      if (!entry.pool->sleepsByItself()) state.showAddress(arguments.slot, *block);
    } else {
      arguments.slot = -1;
    }
  } catch (...) {
    throwCurrent(env);
  }
  return nullptr;
}

napi_value freeSlot(napi_env env, napi_callback_info /*info*/) {
  ThreadState& state = ThreadState::of(env);
  try {
    Slot& slot = state.slots.at(state.arguments->slot);
    if (slot.block) state.free(slot, FreeCause::Explicit);
  } catch (...) {
    throwCurrent(env);
  }
  return nullptr;
}

napi_value showAddress(napi_env env, napi_callback_info /*info*/) {
  ThreadState& state = ThreadState::of(env);
  try {
    Slot& slot = state.slots.at(state.arguments->slot);
    if (!slot.block) throw std::logic_error("the tracker has no buffer");
    const PoolEntry& entry = state.pools.at(slot.pool());
    const bool onlyInUse = entry.pool->sleepsByItself();
    if (onlyInUse && std::exchange(state.arguments->pool, static_cast<std::int32_t>(entry.pool->id)) == 0)
      return nullptr;
    entry.pool->relocator().ensureAwake();
    checkUsable(*slot.block);
    state.hideAddress();
    slot.handOut(state.addressEpoch);
    // Another thread's Allocator may go to sleep at any time, and another process end, so those are checked each time.
    state.showAddress(entry.named && !onlyInUse ? state.arguments->slot : -1, *slot.block);
  } catch (...) {
    throwCurrent(env);
  }
  return nullptr;
}

// (slot, pool, bytes, stream, label, shareable)
Napi::Value allocate(ThreadState& state, const Info& info) {
  Slot& slot = state.slots.at(idAt(info, 0));
  const std::uint32_t pool = idAt(info, 1);
  PoolEntry& entry = state.pools.at(pool);
  return outcomeOf(info.Env(), [&] {
    const Bytes bytes = toBytes(info[2]);
    const std::shared_ptr<Stream> stream = toStream(state, info[3]);
    const std::string label = info[4].As<Napi::String>();
    state.attach(slot, pool, entry,
                 flagAt(info, 5) ? sharing::allocate(*entry.pool, bytes, stream, label)
                                 : entry.pool->allocate(bytes, stream, label));
  });
}

void recordStream(ThreadState& state, const Info& info) {
  const Buffer buffer = state.buffer(idAt(info, 0));
  buffer.pool->addUse(buffer.block, state.streams.at(idAt(info, 1)));
}

}  // namespace

Napi::Object adopt(ThreadState& state, Slot& slot, const Buffer& buffer, Collect collect) {
  std::uint32_t pool = 0;
  while (pool < state.pools.limit() && !(state.pools.find(pool) && state.pools.at(pool).pool == buffer.pool)) pool++;
  if (pool == state.pools.limit()) pool = state.pools.add({.pool = buffer.pool, .collect = collect, .named = false});
  state.attach(slot, pool, state.pools.at(pool), buffer.block);

  Napi::Object result = Napi::Object::New(state.env);
  result.Set("backend", nameOf(buffer.pool->backend.kind));
  result.Set("device", buffer.pool->ordinal);
  result.Set("byteLength", toNumber(state.env, buffer.block->requested()));
  result.Set("pool", pool);
  return result;
}

void exportBuffers(Exports& exports) {
  exports.addRaw("allocateCached", allocateCached);
  exports.addRaw("freeSlot", freeSlot);
  exports.add<allocate>("allocate");
  exports.addRaw("showAddress", showAddress);
  exports.add<recordStream>("recordStream");
}

}  // namespace cuda_allocator::binding
