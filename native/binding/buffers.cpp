// Allocating, freeing and copying.
#include "binding/glue.h"
#include "runtime/errors.h"
#include "runtime/transfers.h"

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
    const Stream* stream = arguments.stream < 0 ? nullptr : state.streams.at(arguments.stream).get();
    if (Block* block = entry.pool->tryAllocate(static_cast<std::int64_t>(arguments.bytes), stream)) {
      state.attach(slot, pool, entry, block);
      state.showAddress(arguments.slot, *block);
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
    const Block* block = state.slots.at(state.arguments->slot).block;
    if (!block) throw std::logic_error("the tracker has no buffer");
    state.hideAddress();
    state.showAddress(state.arguments->slot, *block);
  } catch (...) {
    throwCurrent(env);
  }
  return nullptr;
}

Napi::Value allocate(ThreadState& state, const Info& info) {
  Slot& slot = state.slots.at(idAt(info, 0));
  const std::uint32_t pool = idAt(info, 1);
  PoolEntry& entry = state.pools.at(pool);
  return outcomeOf(info.Env(), [&] {
    state.attach(
        slot, pool, entry,
        entry.pool->allocate(toBytes(info[2]), toStream(state, info[3]), info[4].As<Napi::String>().Utf8Value()));
  });
}

Buffer bufferAt(ThreadState& state, const Info& info, std::size_t index = 0) { return state.buffer(idAt(info, index)); }

void write(ThreadState& state, const Info& info) {
  copies::write(bufferAt(state, info), toBytes(info[1]), toSpan(info[2]));
}
void read(ThreadState& state, const Info& info) {
  copies::read(bufferAt(state, info), toBytes(info[1]), toSpan(info[2]));
}
void fill(ThreadState& state, const Info& info) {
  copies::fill(bufferAt(state, info), static_cast<std::uint8_t>(idAt(info, 1)), toBytes(info[2]), toBytes(info[3]));
}
void copy(ThreadState& state, const Info& info) {
  copies::copy(bufferAt(state, info), toBytes(info[1]), bufferAt(state, info, 2), toBytes(info[3]), toBytes(info[4]));
}

void recordStream(ThreadState& state, const Info& info) {
  const Buffer buffer = bufferAt(state, info);
  buffer.pool->addUse(buffer.block, state.streams.at(idAt(info, 1)));
}

Napi::Value transfer(ThreadState& state, const Info& info) {
  const Buffer buffer = bufferAt(state, info);
  if (state.onLoan(buffer.block))
    throw InvalidState("The buffer is an input of a run. Await the run, then transfer it.");
  Slot& slot = state.slots.at(idAt(info, 0));
  const std::uint32_t pool = slot.pool();  // once offered, the block is another thread's to tag
  const std::uint64_t token = Transfers::instance().offer(buffer, flagAt(info, 1));
  state.vacate(slot, pool, state.pools.at(pool));
  return toNumber(info.Env(), token);
}

Napi::Value claim(ThreadState& state, const Info& info) {
  Slot& slot = state.slots.at(idAt(info, 0));
  const std::optional<Transfers::Offered> offered = Transfers::instance().claim(toBytes(info[1]));
  if (!offered) return info.Env().Undefined();
  const Buffer* buffer = &offered->buffer;
  std::uint32_t pool = 0;
  while (pool < state.pools.limit() && !(state.pools.find(pool) && state.pools.at(pool).pool == buffer->pool)) pool++;
  if (pool == state.pools.limit())
    pool = state.pools.add({.pool = buffer->pool, .collect = flagAt(info, 2), .named = false});
  state.attach(slot, pool, state.pools.at(pool), buffer->block);

  Napi::Object result = Napi::Object::New(info.Env());
  result.Set("backend", nameOf(buffer->pool->backend.kind));
  result.Set("device", buffer->pool->ordinal);
  result.Set("byteLength", toNumber(info.Env(), buffer->block->requested()));
  result.Set("pool", pool);
  result.Set("resizable", buffer->block->uses && buffer->block->uses->maxBytes > 0);
  result.Set("zero", offered->zeroesGrowth);
  return result;
}

Napi::Value openView(ThreadState& state, const Info& info) {
  const Buffer buffer = bufferAt(state, info);
  if (buffer.pool->role != ManagedPool::Role::Pinned) throw InvalidState("only pinned memory has a view");
  if (buffer.block->requested() == 0) return Napi::ArrayBuffer::New(info.Env(), 0);
  const auto guard = state.viewGuards[idAt(info, 0)] = std::make_shared<BlockGuard>();
  return Napi::ArrayBuffer::New(info.Env(), toPointer(buffer.block->address), buffer.block->requested(),
                                [guard](Napi::Env /*env*/, void* /*data*/) {});
}

// Call before freeing. If the memory has moved to an ArrayBuffer that we cannot reach, it is freed when that dies.
void closeView(ThreadState& state, const Info& info) {
  auto view = info[1].As<Napi::ArrayBuffer>();
  if (view.IsDetached()) return state.freeOnceUnviewed(idAt(info, 0), FreeCause::Swept);
  view.Detach();
  state.viewGuards.erase(idAt(info, 0));
}

}  // namespace

void exportBuffers(Exports& exports) {
  exports.addRaw("allocateCached", allocateCached);
  exports.addRaw("freeSlot", freeSlot);
  exports.add<allocate>("allocate");
  exports.addRaw("showAddress", showAddress);
  exports.add<write>("write");
  exports.add<read>("read");
  exports.add<fill>("fill");
  exports.add<copy>("copy");
  exports.add<recordStream>("recordStream");
  exports.add<transfer>("transfer");
  exports.add<claim>("claim");
  exports.add<openView>("openView");
  exports.add<closeView>("closeView");
}

}  // namespace cuda_allocator::binding
