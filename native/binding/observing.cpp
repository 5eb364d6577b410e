// Recording, snapshots, the feed of events, and modelled driver time.
#include "backend/host_device.h"
#include "binding/glue.h"
#include "binding/notifier.h"
#include "onnxruntime/attach.h"

namespace cuda_allocator::binding {
namespace {

Napi::Value startRecording(ThreadState& /*state*/, const Info& info) {
  const std::uint64_t id = Recorder::instance().start(info[0].As<Napi::String>());
  for (const PoolPtr& pool : ManagedPool::all()) {
    pool->recordLiveBuffers();
    for (const LabelledBuffer& buffer : ort::sessionBuffersIn(*pool)) pool->relabel(buffer.address, *buffer.label);
  }
  return toNumber(info.Env(), id);
}

// (address, device, label)
void labelInRecording(ThreadState& /*state*/, const Info& info) {
  Recorder::instance().relabelled(toBytes(info[0]), intAt(info, 1), info[2].As<Napi::String>().Utf8Value());
}

Napi::Value listSessionBuffers(ThreadState& state, const Info& info) {
  return toLabelledBuffers(info.Env(), ort::sessionBuffersIn(*poolAt(state, info)));
}

void stopRecording(ThreadState& /*state*/, const Info& info) { Recorder::instance().stop(toBytes(info[0])); }

void markRecording(ThreadState& /*state*/, const Info& /*info*/) {
  if (Recorder::active()) Recorder::instance().mark();
}

Napi::Value takeRecordingFailure(ThreadState& /*state*/, const Info& info) {
  const std::optional<std::string> failure = Recorder::active() ? Recorder::instance().takeFailure() : std::nullopt;
  return failure ? Napi::String::New(info.Env(), *failure) : info.Env().Undefined();
}

// Nine numbers a block, in the order of BlockView's fields.
Napi::Value listBlocks(ThreadState& state, const Info& info) {
  const std::vector<BlockView> blocks = poolAt(state, info)->blocks();
  auto result = Napi::Float64Array::New(info.Env(), 9 * blocks.size());
  double* out = result.Data();
  for (const BlockView& block : blocks) {
    const auto put = [&](auto... fields) { ((*out++ = static_cast<double>(fields)), ...); };
    put(block.address, block.size, block.requested, static_cast<int>(block.state), block.sizeClass == SizeClass::Small,
        block.startsSegment, block.inRange, block.stream, block.stitchedAt);
  }
  return result;
}

void onFeed(ThreadState& state, const Info& info) {
  state.feed =
      std::make_unique<Feed>([notifier = Notifier::create(info[0].As<Napi::Function>())] { notifier->notify(0); });
}

Napi::Value takeFeed(ThreadState& state, const Info& info) {
  const Feed::Events events = state.feed ? state.feed->take() : Feed::Events();
  Napi::Array releases = Napi::Array::New(info.Env());
  for (const auto& [source, bytes] : events.released) {
    Napi::Object release = Napi::Object::New(info.Env());
    release.Set("backend", nameOf(source.backend));
    release.Set("device", source.device);
    release.Set("pinned", source.pinned);
    release.Set("bytes", toNumber(info.Env(), bytes));
    releases.Set(releases.Length(), release);
  }
  Napi::Array refusals = Napi::Array::New(info.Env());
  for (const Refusal& refusal : events.refusals) {
    if (const Napi::Value shown = toRefusal(info.Env(), refusal); !shown.IsUndefined())
      refusals.Set(refusals.Length(), shown);
  }
  Napi::Object result = Napi::Object::New(info.Env());
  result.Set("releases", releases);
  result.Set("refusals", refusals);
  return result;
}

Napi::Value hostModelledTime(ThreadState& /*state*/, const Info& info) {
  return toNumber(info.Env(), hostModelledNanoseconds());
}

}  // namespace

void exportObserving(Exports& exports) {
  exports.add<startRecording>("startRecording");
  exports.add<labelInRecording>("labelInRecording");
  exports.add<listSessionBuffers>("listSessionBuffers");
  exports.add<stopRecording>("stopRecording");
  exports.add<markRecording>("markRecording");
  exports.add<takeRecordingFailure>("takeRecordingFailure");
  exports.add<listBlocks>("listBlocks");
  exports.add<onFeed>("onFeed");
  exports.add<takeFeed>("takeFeed");
  exports.add<hostModelledTime>("hostModelledNanoseconds");
}

}  // namespace cuda_allocator::binding
