// Buffers that change their length in place.
#include "binding/glue.h"
#include "runtime/errors.h"

namespace cuda_allocator::binding {
namespace {

// (slot, pool, bytes, most bytes, stream, label)
Napi::Value allocateResizable(ThreadState& state, const Info& info) {
  Slot& slot = state.slots.at(idAt(info, 0));
  const std::uint32_t pool = idAt(info, 1);
  PoolEntry& entry = state.pools.at(pool);
  return outcomeOf(info.Env(), [&] {
    state.attach(slot, pool, entry,
                 entry.pool->allocateResizable(toBytes(info[2]), toBytes(info[3]), toStream(state, info[4]),
                                               info[5].As<Napi::String>().Utf8Value()));
  });
}

Napi::Value resize(ThreadState& state, const Info& info) {
  const Buffer buffer = state.buffer(idAt(info, 0));
  if (state.isReadByRun(buffer.block))
    throw InvalidState("The buffer is an input of a run. Await the run, then resize it.");
  return outcomeOf(info.Env(), [&] {
    buffer.pool->resize(buffer.block, toBytes(info[1]));
    Slot& slot = state.slots.at(idAt(info, 0));
    if (!slot.handedOut()) slot.defined = std::min(slot.defined, buffer.block->requested());
  });
}

Napi::Value maxByteLength(ThreadState& state, const Info& info) {
  return toNumber(info.Env(), maxBytesOf(*state.buffer(idAt(info, 0)).block));
}

}  // namespace

void exportResizing(Exports& exports) {
  exports.add<allocateResizable>("allocateResizable");
  exports.add<resize>("resize");
  exports.add<maxByteLength>("maxByteLength");
}

}  // namespace cuda_allocator::binding
