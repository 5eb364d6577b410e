// Allocations that wait their turn.
#include <array>

#include "binding/glue.h"
#include "runtime/allocation_queue.h"

namespace cuda_allocator::binding {
namespace {

QueuePlace& placeAt(const Info& info) { return *info[0].As<Napi::External<QueuePlace>>().Data(); }

Napi::Value anyWaiting(ThreadState& state, const Info& info) {
  return Napi::Boolean::New(info.Env(), QueuePlace::anyWaitingFor(*poolAt(state, info)));
}

// (pool, bytes, stream, label, most bytes, shareable).
// Node runs the finalizer when a worker ends too, so its requests leave with it.
Napi::Value joinQueue(ThreadState& state, const Info& info) {
  const std::optional<Bytes> maxBytes = info[4].IsUndefined() ? std::nullopt : std::optional(toBytes(info[4]));
  auto place =
      std::make_unique<QueuePlace>(QueuePlace::Wanted{poolAt(state, info), toBytes(info[1]), toStream(state, info[2]),
                                                      info[3].As<Napi::String>(), maxBytes, flagAt(info, 5)});
  const auto result = Napi::External<QueuePlace>::New(info.Env(), place.get(),
                                                      [](Napi::Env /*env*/, QueuePlace* owned) { delete owned; });
  std::ignore = place.release();
  return result;
}

Napi::Value startQueueWait(ThreadState& state, const Info& info) {
  return startInBackground(
      state, [] { return nullptr; }, [&](std::function<void()> finish) { placeAt(info).onUpdate(std::move(finish)); });
}

// (place, slot, pool)
Napi::Value takeFromQueue(ThreadState& state, const Info& info) {
  static constexpr std::array kStatusNames{"waiting", "ok", "never", "closed"};
  Slot& slot = state.slots.at(idAt(info, 1));
  const std::uint32_t pool = idAt(info, 2);
  PoolEntry& entry = state.pools.at(pool);
  Block* block = nullptr;
  const QueuePlace::Status status = placeAt(info).take(*entry.pool, block);
  if (block) state.attach(slot, pool, entry, block);
  return Napi::String::New(info.Env(), kStatusNames.at(static_cast<std::size_t>(status)));
}

Napi::Value leaveQueue(ThreadState& /*state*/, const Info& info) {
  return Napi::Boolean::New(info.Env(), placeAt(info).leave(flagAt(info, 1)));
}

}  // namespace

void exportQueueing(Exports& exports) {
  exports.add<anyWaiting>("anyWaiting");
  exports.add<joinQueue>("joinQueue");
  exports.add<startQueueWait>("startQueueWait");
  exports.add<takeFromQueue>("takeFromQueue");
  exports.add<leaveQueue>("leaveQueue");
}

}  // namespace cuda_allocator::binding
