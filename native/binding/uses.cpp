// Uses of a pool, and its sleep.
#include "binding/glue.h"
#include "runtime/use.h"

namespace cuda_allocator::binding {
namespace {

Use& useAt(ThreadState& state, const Info& info) { return *state.uses.at(idAt(info, 0)); }

// (pool, kind, the uses that it is within)
Napi::Value openUse(ThreadState& state, const Info& info) {
  const std::string name = info[1].As<Napi::String>();
  const Use::Kind kind = name == "hold" ? Use::Kind::Hold : (name == "wake" ? Use::Kind::Wake : Use::Kind::Sleep);
  return toNumber(info.Env(), state.uses.add(std::make_shared<Use>(poolAt(state, info), kind, toUses(state, info[2]))));
}

Napi::Value requestUse(ThreadState& state, const Info& info) {
  return Napi::Boolean::New(info.Env(), useAt(state, info).request());
}

Napi::Value startUseWait(ThreadState& state, const Info& info) {
  return startInBackground(
      state, [] { return nullptr; },
      [&](std::function<void()> finish) { useAt(state, info).whenAnswered(std::move(finish)); });
}

void checkUse(ThreadState& state, const Info& info) { useAt(state, info).check(); }

Napi::Value cancelUse(ThreadState& state, const Info& info) {
  return Napi::Boolean::New(info.Env(), useAt(state, info).cancel());
}

void closeUse(ThreadState& state, const Info& info) {
  useAt(state, info).end();
  state.uses.remove(idAt(info, 0));
}

Napi::Value startOnPool(ThreadState& state, std::function<void()> action) {
  return startBlocking(state, [action = std::move(action)]() -> MakeResult {
    action();
    return nullptr;
  });
}

// Call while a sleep has its turn.
Napi::Value startSleep(ThreadState& state, const Info& info) {
  const PoolPtr pool = useAt(state, info).pool;
  state.hideAddress();
  if (pool->sleepsByItself()) return startOnPool(state, [pool] { pool->relocator().sleepOnceQuiet(true); });
  const bool begun = pool->relocator().beginSleep();
  try {
    return startOnPool(state, [pool, begun] {
      if (begun) pool->relocator().finishSleep();
    });
  } catch (...) {
    if (begun) pool->relocator().cancelSleep();
    throw;
  }
}

// For a pool that a failed call has left with some bytes on the host.
Napi::Value startRestore(ThreadState& state, const Info& info) {
  return startOnPool(state, [pool = poolAt(state, info)] { pool->relocator().wake(); });
}

Napi::Value poolAsleep(ThreadState& state, const Info& info) {
  return Napi::Boolean::New(info.Env(), poolAt(state, info)->asleep());
}

}  // namespace

std::vector<std::shared_ptr<Use>> toUses(ThreadState& state, Napi::Value value) {
  const auto ids = value.As<Napi::Array>();
  std::vector<std::shared_ptr<Use>> uses;
  uses.reserve(ids.Length());
  for (std::uint32_t i = 0; i < ids.Length(); i++)
    uses.push_back(state.uses.at(ids.Get(i).As<Napi::Number>().Uint32Value()));
  return uses;
}

void exportUses(Exports& exports) {
  exports.add<openUse>("openUse");
  exports.add<requestUse>("requestUse");
  exports.add<startUseWait>("startUseWait");
  exports.add<checkUse>("checkUse");
  exports.add<cancelUse>("cancelUse");
  exports.add<closeUse>("closeUse");
  exports.add<startSleep>("startSleep");
  exports.add<startRestore>("startRestore");
  exports.add<poolAsleep>("poolAsleep");
}

}  // namespace cuda_allocator::binding
