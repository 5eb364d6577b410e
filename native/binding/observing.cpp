// Recording, snapshots, events for memory given back, and modelled driver time.
#include "backend/host_device.h"
#include "binding/glue.h"
#include "binding/notifier.h"

namespace cuda_allocator::binding {
namespace {

Napi::Value startRecording(ThreadState& /*state*/, const Info& info) {
  const std::uint64_t id = Recorder::instance().start(info[0].As<Napi::String>());
  for (const PoolPtr& pool : ManagedPool::all()) pool->recordLiveBuffers();
  return toNumber(info.Env(), id);
}

void stopRecording(ThreadState& /*state*/, const Info& info) { Recorder::instance().stop(toBytes(info[0])); }

void markRecording(ThreadState& /*state*/, const Info& /*info*/) {
  if (Recorder::active()) Recorder::instance().mark();
}

Napi::Value takeRecordingFailure(ThreadState& /*state*/, const Info& info) {
  const std::optional<std::string> failure = Recorder::active() ? Recorder::instance().takeFailure() : std::nullopt;
  return failure ? Napi::String::New(info.Env(), *failure) : info.Env().Undefined();
}

// Eight numbers a block, in the order of BlockView's fields.
Napi::Value listBlocks(ThreadState& state, const Info& info) {
  const std::vector<BlockView> blocks = state.pools.at(idAt(info, 0)).pool->blocks();
  auto result = Napi::Float64Array::New(info.Env(), 8 * blocks.size());
  double* out = result.Data();
  for (const BlockView& block : blocks) {
    const auto put = [&](auto... fields) { ((*out++ = static_cast<double>(fields)), ...); };
    put(block.address, block.size, block.requested, static_cast<int>(block.state), block.sizeClass == SizeClass::Small,
        block.startsSegment, block.inRange, block.stream);
  }
  return result;
}

void onRelease(ThreadState& state, const Info& info) {
  state.releases.emplace([notifier = Notifier::create(info[0].As<Napi::Function>())] { notifier->notify(0); });
}

Napi::Value drainReleases(ThreadState& state, const Info& info) {
  Napi::Array result = Napi::Array::New(info.Env());
  for (const auto& [source, bytes] : state.releases ? state.releases->take() : ReleaseFeed::Totals()) {
    Napi::Object release = Napi::Object::New(info.Env());
    release.Set("backend", nameOf(source.backend));
    release.Set("device", source.device);
    release.Set("pinned", source.pinned);
    release.Set("bytes", toNumber(info.Env(), bytes));
    result.Set(result.Length(), release);
  }
  return result;
}

Napi::Value hostModelledTime(ThreadState& /*state*/, const Info& info) {
  return toNumber(info.Env(), hostModelledNanoseconds());
}

}  // namespace

void exportObserving(Exports& exports) {
  exports.add<startRecording>("startRecording");
  exports.add<stopRecording>("stopRecording");
  exports.add<markRecording>("markRecording");
  exports.add<takeRecordingFailure>("takeRecordingFailure");
  exports.add<listBlocks>("listBlocks");
  exports.add<onRelease>("onRelease");
  exports.add<drainReleases>("drainReleases");
  exports.add<hostModelledTime>("hostModelledNanoseconds");
}

}  // namespace cuda_allocator::binding
