// Handing a pool to ONNX Runtime, and the sessions that we then run.
#include <algorithm>
#include <map>

#include "binding/session_arguments.h"
#include "onnxruntime/session.h"
#include "runtime/errors.h"

namespace cuda_allocator::binding {

struct OpenRun {
  std::vector<std::shared_ptr<void>> heldInputs;
  std::shared_ptr<ort::Run> run;  // its task may outlast an abort
};

struct OpenSession {
  OpenSession(const ort::Attached& attached, const std::string& label, const Feed* caller)
      : session(attached, label, caller) {}

  std::map<std::uint32_t, OpenRun> runs;
  ort::ThreadedSession session;  // last, so that its tasks end before what they use
};

struct Sessions {
  void closeAll(ThreadState& state) {
    for (std::uint32_t id = 0; id < state.uses.limit(); id++) {
      if (const auto* use = state.uses.find(id)) (*use)->cancel();
    }
    for (auto& [id, session] : open) {
      for (auto& [runId, entry] : session.runs) entry.run->cancel();
    }
    open.clear();
  }

  std::map<std::uint32_t, OpenSession> open;
  std::uint32_t lastId = 0;
};

namespace {

OpenSession& sessionAt(ThreadState& state, const Info& info) {
  if (state.sessions) {
    if (const auto found = state.sessions->open.find(idAt(info, 0)); found != state.sessions->open.end())
      return found->second;
  }
  throw InvalidState("The session has been released");
}

// If the work runs out of memory, the wait resolves to the refusal.
Napi::Value startOn(ort::ThreadedSession& session, ThreadState& state,
                    std::function<ort::ThreadedSession::Outcome()> action) {
  return startInBackground(
      state,
      [action = std::move(action)]() -> MakeResult {
        const ort::ThreadedSession::Outcome refusal = action();
        if (!refusal) return nullptr;
        return [refusal](Napi::Env env) {
          const Napi::Value described = toRefusal(env, *refusal);
          return described.IsUndefined() ? throw OutOfMemory() : described;
        };
      },
      [&](std::function<void()> task) { session.add(std::move(task)); });
}

template <class Item, class Convert>
Napi::Array toArray(Napi::Env env, std::span<Item> items, Convert convert) {
  Napi::Array array = Napi::Array::New(env, items.size());
  for (std::uint32_t i = 0; i < items.size(); i++) array.Set(i, convert(items[i]));
  return array;
}

// A port or an output.
template <class Tensor>
Napi::Object describeTensor(Napi::Env env, const Tensor& tensor) {
  Napi::Object object = Napi::Object::New(env);
  object.Set("name", tensor.name);
  object.Set("type", tensor.type);
  object.Set("dims", toArray(env, std::span(tensor.dims), [](std::int64_t dim) { return static_cast<double>(dim); }));
  return object;
}

void attachOnnxRuntime(ThreadState& state, const Info& info) {
  ort::attach(info[0].As<Napi::String>(), state.pools.at(idAt(info, 1)).pool, flagAt(info, 2));
}

// (library, whether the pool is a CUDA one, device, the pool's process-wide id if that is known, label)
Napi::Value openSession(ThreadState& state, const Info& info) {
  const ort::Attached attached =
      ort::attached(info[0].As<Napi::String>(), flagAt(info, 1) ? BackendKind::Cuda : BackendKind::Host, intAt(info, 2),
                    info[3].IsUndefined() ? std::nullopt : std::optional(idAt(info, 3)));
  if (!state.sessions) {
    state.sessions = std::make_shared<Sessions>();
    // The latest hook runs first, so the sessions end before onnxruntime-node does.
    info.Env().AddCleanupHook([&state] { state.sessions->closeAll(state); });
  }
  const std::uint32_t id = ++state.sessions->lastId;
  state.sessions->open.try_emplace(id, attached, info[4].As<Napi::String>().Utf8Value(), state.feed.get());
  return toNumber(info.Env(), id);
}

// (session, the uses that it is within)
Napi::Value openSessionUse(ThreadState& state, const Info& info) {
  const ort::ThreadedSession& session = sessionAt(state, info).session;
  auto use = std::make_shared<Use>(session.attached.pool->open(), Use::Kind::Run, toUses(state, info[1]), &session);
  return toNumber(info.Env(), state.uses.add(std::move(use)));
}

// (session, the uses that it is within, slot). Undefined unless the buffer is in another pool, which sleeps by itself.
Napi::Value openInputUse(ThreadState& state, const Info& info) {
  const ort::ThreadedSession& session = sessionAt(state, info).session;
  const PoolPtr pool = state.buffer(idAt(info, 2)).pool;
  if (pool == session.attached.pool->open() || !pool->sleepsByItself()) return info.Env().Undefined();
  auto use = std::make_shared<Use>(pool, Use::Kind::Hold, toUses(state, info[1]), &session);
  return toNumber(info.Env(), state.uses.add(std::move(use)));
}

// (session, use, settings)
Napi::Value startLoad(ThreadState& state, const Info& info) {
  ort::ThreadedSession& session = sessionAt(state, info).session;
  const auto settings = std::make_shared<ort::ModelSettings>(toModelSettings(info[2]));
  return startOn(session, state,
                 [&session, use = state.uses.at(idAt(info, 1)), settings] { return session.load(*use, settings); });
}

// (session, whether to list its inputs and not its outputs)
Napi::Value listPorts(ThreadState& state, const Info& info) {
  const ort::Model& model = sessionAt(state, info).session.model();
  return toArray(info.Env(), std::span(flagAt(info, 1) ? model.inputs : model.outputs), [&](const ort::Port& port) {
    Napi::Object object = describeTensor(info.Env(), port);
    object.Set("dimNames", toArray(info.Env(), std::span(port.dimNames), std::identity()));
    return object;
  });
}

// (session, inputs, outputs, settings)
Napi::Value openRun(ThreadState& state, const Info& info) {
  OpenSession& session = sessionAt(state, info);
  std::vector<ort::Input> inputs = toInputs(state, info[1]);
  OpenRun entry;
  for (const ort::Input& input : inputs) {
    if (input.buffer.block)
      entry.heldInputs.push_back(state.holdAsInput(input.buffer.block, {input.offset, input.size}));
  }
  entry.run = std::make_shared<ort::Run>(session.session.attached, std::move(inputs), toOutputs(info[2]),
                                         toRunSettings(info[3]));
  const std::uint32_t id = ++state.sessions->lastId;
  session.runs.emplace(id, std::move(entry));
  return toNumber(info.Env(), id);
}

// (session, run, use)
Napi::Value startRun(ThreadState& state, const Info& info) {
  OpenSession& open = sessionAt(state, info);
  return startOn(open.session, state,
                 [&session = open.session, run = open.runs.at(idAt(info, 1)).run, use = state.uses.at(idAt(info, 2))] {
                   return session.run(*use, *run);
                 });
}

void cancelRun(ThreadState& state, const Info& info) { sessionAt(state, info).runs.at(idAt(info, 1)).run->cancel(); }

ort::Output& outputAt(ThreadState& state, const Info& info) {
  return sessionAt(state, info).runs.at(idAt(info, 1)).run->outputs.at(idAt(info, 2));
}

// (session, run, index, slot, collect)
Napi::Value takeOutput(ThreadState& state, const Info& info) {
  Buffer& buffer = outputAt(state, info).buffer;
  Slot& slot = state.slots.at(idAt(info, 3));
  const Napi::Object result = adopt(state, slot, buffer, toCollect(info[4]));
  slot.defined = std::exchange(buffer, {}).block->requested();
  return result;
}

// (session, run, index). It has the output's bytes, unless that is a buffer.
Napi::Value describeOutput(ThreadState& state, const Info& info) {
  const ort::Output& output = outputAt(state, info);
  Napi::Object object = describeTensor(info.Env(), output);
  if (output.type == ort::kStringType) {
    object.Set("data", toArray(info.Env(), std::span(output.strings), std::identity()));
  } else if (!output.buffer.block) {
    Napi::ArrayBuffer bytes = Napi::ArrayBuffer::New(info.Env(), output.bytes.size());
    std::ranges::copy(output.bytes, static_cast<char*>(bytes.Data()));
    object.Set("data", bytes);
  }
  return object;
}

// Call only while the run is not executing, nor about to. Its outputs go now, while its use keeps their pool awake.
void closeRun(ThreadState& state, const Info& info) {
  const auto entry = sessionAt(state, info).runs.extract(idAt(info, 1));
  if (entry) entry.mapped().run->dropResults();
}

Napi::Value startEndProfiling(ThreadState& state, const Info& info) {
  ort::ThreadedSession& session = sessionAt(state, info).session;
  return startOn(session, state, [&session] {
    session.model().endProfiling();
    return std::nullopt;
  });
}

Napi::Value startRelease(ThreadState& state, const Info& info) {
  ort::ThreadedSession& session = sessionAt(state, info).session;
  return startOn(session, state, [&session] {
    session.release();
    return std::nullopt;
  });
}

void closeSession(ThreadState& state, const Info& info) {
  if (state.sessions) state.sessions->open.erase(idAt(info, 0));
}

// process.exit() runs no cleanup hook, and destroys ONNX Runtime's globals under any thread that still uses them.
void closeAllSessions(ThreadState& state, const Info& /*info*/) {
  if (state.sessions) state.sessions->closeAll(state);
}

}  // namespace

void exportSessions(Exports& exports) {
  exports.add<attachOnnxRuntime>("attachOnnxRuntime");
  exports.add<openSession>("openSession");
  exports.add<openSessionUse>("openSessionUse");
  exports.add<openInputUse>("openInputUse");
  exports.add<startLoad>("startLoad");
  exports.add<listPorts>("listPorts");
  exports.add<openRun>("openRun");
  exports.add<startRun>("startRun");
  exports.add<cancelRun>("cancelRun");
  exports.add<describeOutput>("describeOutput");
  exports.add<takeOutput>("takeOutput");
  exports.add<closeRun>("closeRun");
  exports.add<startEndProfiling>("startEndProfiling");
  exports.add<startRelease>("startRelease");
  exports.add<closeSession>("closeSession");
  exports.add<closeAllSessions>("closeAllSessions");
}

}  // namespace cuda_allocator::binding
