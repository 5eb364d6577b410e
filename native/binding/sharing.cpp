// Sharing buffers with other processes.
#include "runtime/sharing.h"

#include "binding/contents.h"
#include "binding/glue.h"

namespace cuda_allocator::binding {
namespace {

Napi::Value share(ThreadState& state, const Info& info) {
  const Napi::Env env = info.Env();
  const std::uint32_t id = idAt(info, 0);
  const Buffer buffer = state.buffer(id);
  if (!customSegmentOf(*buffer.block)) return env.Undefined();
  prepareRead(state, {id, 0, buffer.block->requested()});
  const sharing::Token token = sharing::share(buffer);
  state.slots.at(id).handOut(state.addressEpoch);
  const SharedHeader& header = token.header;
  Napi::Object result = Napi::Object::New(env);
  result.Set("id", std::string(header.id.begin(), header.id.end()));
  result.Set("file", token.path);
  result.Set("pciBusId", header.busId.data());
  result.Set("handle", Napi::Buffer<std::uint8_t>::Copy(env, header.handle.data(), header.handle.size()));
  return result;
}

// (slot, file, id, device, collect)
Napi::Value openShared(ThreadState& state, const Info& info) {
  Slot& slot = state.slots.at(idAt(info, 0));
  const Buffer buffer = sharing::open(info[1].As<Napi::String>(), info[2].As<Napi::String>(),
                                      info[3].IsUndefined() ? std::nullopt : std::optional(intAt(info, 3)));
  const Napi::Object result = adopt(state, slot, buffer, toCollect(info[4]));
  slot.defined = buffer.block->requested();
  return result;
}

Napi::Value countOpened(ThreadState& /*state*/, const Info& info) {
  return toNumber(info.Env(), flagAt(info, 0) ? sharing::closeFreed() : ImportedSegment::count());
}

}  // namespace

void exportSharing(Exports& exports) {
  exports.add<share>("share");
  exports.add<openShared>("openShared");
  exports.add<countOpened>("countOpened");
}

}  // namespace cuda_allocator::binding
