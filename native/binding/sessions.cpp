// The ONNX Runtime sessions that we run ourselves. Each has a thread, on which it loads, runs and is released.
#include <algorithm>
#include <map>

#include "binding/session_arguments.h"
#include "onnxruntime/serial_thread.h"
#include "onnxruntime/work.h"
#include "runtime/errors.h"

namespace cuda_allocator::binding {

struct OpenRun {
  std::vector<std::shared_ptr<void>> heldInputs;
  std::unique_ptr<ort::Run> run;
};

struct OpenSession {
  ort::Attached attached;
  bool parallel = true;
  std::unique_ptr<ort::Model> model;
  std::map<std::uint32_t, OpenRun> runs;
  // Last, so that its tasks end before what they use.
  ort::SerialThread thread;
};

struct Sessions {
  void closeAll() {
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

const ort::Model& modelOf(const OpenSession& session) {
  if (!session.model) throw InvalidState("The session has been released");
  return *session.model;
}

// If the work runs out of memory, the wait resolves to an object with the refusal.
Napi::Value startOn(OpenSession& session, ThreadState& state, ort::Work::Kind kind, std::function<void()> action,
                    std::function<void()> interrupt = nullptr) {
  return startInBackground(
      state,
      [kind, action = std::move(action), interrupt = std::move(interrupt), parallel = session.parallel,
       caller = state.feed.get()]() -> MakeResult {
        const ort::Work work(kind, parallel, caller, interrupt);
        try {
          action();
          if (!work.failure() || !work.failure()->wentBeyondLimit) return nullptr;
        } catch (const std::exception&) {
          if (!work.failure()) throw;  // or else ONNX Runtime knows only that an allocation failed
        }
        const ort::Work::Failure failure = *work.failure();
        if (!failure.refusal) std::rethrow_exception(failure.cause);
        return [refusal = *failure.refusal](Napi::Env env) {
          Napi::Object result = Napi::Object::New(env);
          result.Set("refusal", toRefusal(env, refusal));
          return result;
        };
      },
      [&](std::function<void()> task) { session.thread.add(std::move(task)); });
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

// (library, whether the pool is a CUDA one, device)
Napi::Value openSession(ThreadState& state, const Info& info) {
  const ort::Attached attached = ort::attached(info[0].As<Napi::String>(),
                                               flagAt(info, 1) ? BackendKind::Cuda : BackendKind::Host, intAt(info, 2));
  if (!state.sessions) {
    state.sessions = std::make_shared<Sessions>();
    // The latest hook runs first, so the sessions end before onnxruntime-node does.
    info.Env().AddCleanupHook([&state] { state.sessions->closeAll(); });
  }
  const std::uint32_t id = ++state.sessions->lastId;
  state.sessions->open[id].attached = attached;
  return toNumber(info.Env(), id);
}

Napi::Value startLoad(ThreadState& state, const Info& info) {
  OpenSession& session = sessionAt(state, info);
  const auto settings = std::make_shared<ort::ModelSettings>(toModelSettings(info[1]));
  session.parallel = settings->intraOpThreads != 1;
  return startOn(session, state, ort::Work::Kind::Load, [&session, settings] {
    session.model.reset();  // of an attempt that went beyond the limit
    session.model = std::make_unique<ort::Model>(session.attached, std::move(*settings));
  });
}

// (session, whether to list its inputs and not its outputs)
Napi::Value listPorts(ThreadState& state, const Info& info) {
  const ort::Model& model = modelOf(sessionAt(state, info));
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
  entry.run =
      std::make_unique<ort::Run>(session.attached, std::move(inputs), toOutputs(info[2]), toRunSettings(info[3]));
  const std::uint32_t id = ++state.sessions->lastId;
  session.runs.emplace(id, std::move(entry));
  return toNumber(info.Env(), id);
}

Napi::Value startRun(ThreadState& state, const Info& info) {
  OpenSession& session = sessionAt(state, info);
  ort::Run* run = session.runs.at(idAt(info, 1)).run.get();
  return startOn(
      session, state, ort::Work::Kind::Other, [&session, run] { run->execute(modelOf(session)); },
      [run] { run->interrupt(); });
}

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
  if (!output.buffer.block) {
    Napi::ArrayBuffer bytes = Napi::ArrayBuffer::New(info.Env(), output.bytes.size());
    std::ranges::copy(output.bytes, static_cast<char*>(bytes.Data()));
    object.Set("data", bytes);
  }
  return object;
}

// Call only while the run is not executing.
void closeRun(ThreadState& state, const Info& info) { sessionAt(state, info).runs.erase(idAt(info, 1)); }

Napi::Value startEndProfiling(ThreadState& state, const Info& info) {
  OpenSession& session = sessionAt(state, info);
  return startOn(session, state, ort::Work::Kind::Other, [&session] { modelOf(session).endProfiling(); });
}

Napi::Value startRelease(ThreadState& state, const Info& info) {
  OpenSession& session = sessionAt(state, info);
  return startOn(session, state, ort::Work::Kind::Other, [&session] { session.model.reset(); });
}

void closeSession(ThreadState& state, const Info& info) {
  if (state.sessions) state.sessions->open.erase(idAt(info, 0));
}

// process.exit() runs no cleanup hook, and destroys ONNX Runtime's globals under any thread that still uses them.
void closeAllSessions(ThreadState& state, const Info& /*info*/) {
  if (state.sessions) state.sessions->closeAll();
}

}  // namespace

void exportSessions(Exports& exports) {
  exports.add<openSession>("openSession");
  exports.add<startLoad>("startLoad");
  exports.add<listPorts>("listPorts");
  exports.add<openRun>("openRun");
  exports.add<startRun>("startRun");
  exports.add<describeOutput>("describeOutput");
  exports.add<takeOutput>("takeOutput");
  exports.add<closeRun>("closeRun");
  exports.add<startEndProfiling>("startEndProfiling");
  exports.add<startRelease>("startRelease");
  exports.add<closeSession>("closeSession");
  exports.add<closeAllSessions>("closeAllSessions");
}

}  // namespace cuda_allocator::binding
