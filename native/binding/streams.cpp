// Creating, borrowing, ordering and closing streams.
#include "binding/glue.h"
#include "runtime/configuration.h"
#include "runtime/named_streams.h"

namespace cuda_allocator::binding {
namespace {

Napi::Value openStream(ThreadState& state, const Info& info) {
  const int ordinal = intAt(info, 0);
  const std::shared_ptr<Device> device = openDevice(Configuration::instance().backend(ordinal), ordinal);
  std::shared_ptr<Stream> stream;
  if (info[1].IsUndefined()) {
    stream = Stream::create(device);
  } else {
    bool lossless = false;
    const auto handle = static_cast<StreamHandle>(info[1].As<Napi::BigInt>().Uint64Value(&lossless));
    stream = borrowStream(device, handle);
    stream->capturing();  // the answer is remembered for when the stream cannot be asked
  }
  Napi::Object result = Napi::Object::New(info.Env());
  result.Set("backend", nameOf(device->kind()));
  result.Set("device", ordinal);
  result.Set("handle", Napi::BigInt::New(info.Env(), static_cast<std::uint64_t>(*stream->handle())));
  result.Set("id", state.streams.add(stream));
  return result;
}

// "close" vouches that a foreign stream is alive, "abandon" does not, and "drop" leaves it open for its buffers.
void forgetStream(ThreadState& state, const Info& info) {
  const std::string how = info[1].As<Napi::String>();
  if (how != "drop") closeStream(*state.streams.at(idAt(info, 0)), how == "close");
  state.streams.remove(idAt(info, 0));
}

void exposeStream(ThreadState& state, const Info& info) { state.streams.at(idAt(info, 0))->expose(); }

void orderStreams(ThreadState& state, const Info& info) {
  copies::order(*state.streams.at(idAt(info, 0)), *state.streams.at(idAt(info, 1)));
}

Napi::Value markStream(ThreadState& state, const Info& info) {
  return toNumber(info.Env(), state.streams.at(idAt(info, 0))->markOrThrow());
}

Napi::Value streamReached(ThreadState& state, const Info& info) {
  return Napi::Boolean::New(info.Env(), state.streams.at(idAt(info, 0))->reached(toBytes(info[1])));
}

// (slot, the stream that takes it over, the ticket of its own stream that the new one must wait for)
void handOver(ThreadState& state, const Info& info) {
  const Buffer buffer = state.buffer(idAt(info, 0));
  const std::shared_ptr<Stream>& next = state.streams.at(idAt(info, 1));
  if (!next->follow(*buffer.pool->streamOf(buffer.block), toBytes(info[2]))) throw captureError();
  buffer.pool->handOver(buffer.block, next);
}

}  // namespace

void exportStreams(Exports& exports) {
  exports.add<markStream>("markStream");
  exports.add<streamReached>("streamReached");
  exports.add<handOver>("handOver");
  exports.add<openStream>("openStream");
  exports.add<forgetStream>("forgetStream");
  exports.add<exposeStream>("exposeStream");
  exports.add<orderStreams>("orderStreams");
}

}  // namespace cuda_allocator::binding
