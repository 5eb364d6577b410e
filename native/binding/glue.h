// Conversions between JavaScript and C++, and the one place where C++ exceptions become JavaScript errors.
#pragma once

#include <functional>
#include <span>

#include "binding/thread_state.h"

namespace cuda_allocator::binding {

using Info = Napi::CallbackInfo;

// Call inside a catch block.
Napi::Error currentError(Napi::Env env);

inline std::uint32_t idAt(const Info& info, std::size_t index) { return info[index].As<Napi::Number>().Uint32Value(); }
inline int intAt(const Info& info, std::size_t index) { return info[index].As<Napi::Number>().Int32Value(); }
inline bool flagAt(const Info& info, std::size_t index) { return info[index].As<Napi::Boolean>().Value(); }
Bytes toBytes(Napi::Value value);
std::span<std::uint8_t> toSpan(Napi::Value value);
Napi::Value toStats(Napi::Env env, const ManagedPool& pool, const Stats& stats);
Napi::Value toLabelledBuffers(Napi::Env env, const std::vector<LabelledBuffer>& buffers);
// Undefined if its pool is gone.
Napi::Value toRefusal(Napi::Env env, const Refusal& refusal);
Options toOptions(Napi::Value value);
Collect toCollect(Napi::Value value);
Napi::Uint32Array toSlotArray(Napi::Env env, const std::vector<std::uint32_t>& ids);
// Undefined is the default stream.
std::shared_ptr<Stream> toStream(ThreadState& state, Napi::Value value);

inline const PoolPtr& poolAt(ThreadState& state, const Info& info) { return state.pools.at(idAt(info, 0)).pool; }

inline Napi::Number toNumber(Napi::Env env, std::uint64_t value) {
  return Napi::Number::New(env, static_cast<double>(value));
}
template <class Number>
Napi::Value toNumberOrNull(Napi::Env env, const std::optional<Number>& value) {
  return value ? toNumber(env, *value) : env.Null();
}
inline const char* nameOf(BackendKind kind) { return kind == BackendKind::Cuda ? "cuda" : "host"; }

// Which pools a call means: one (its id), those that threads share ("shared"), or all ("all").
class PoolSelection {
 public:
  PoolSelection(ThreadState& state, Napi::Value which)
      : only_(which.IsNumber() ? state.pools.at(which.As<Napi::Number>().Uint32Value()).pool : nullptr),
        all_(!only_ && which.As<Napi::String>().Utf8Value() == "all") {}
  bool has(const ManagedPool& pool) const {
    return only_ ? &pool == only_.get() : all_ || pool.role != ManagedPool::Role::Private;
  }

 private:
  const PoolPtr only_;
  const bool all_;
};

// Makes this thread the owner of a buffer from any pool, and describes it.
Napi::Object adopt(ThreadState& state, Slot& slot, const Buffer& buffer, Collect collect);

// Makes what a wait resolves to, on the JavaScript thread. Null is undefined.
using MakeResult = std::function<Napi::Value(Napi::Env)>;
// Returns a wait for `work`, which `launch` gives to another thread.
Napi::Value startInBackground(ThreadState& state, std::function<MakeResult()> work,
                              const std::function<void(std::function<void()>)>& launch);

// The same, for work that may wait for the GPU for any length of time.
Napi::Value startBlocking(ThreadState& state, std::function<MakeResult()> work);

std::vector<std::shared_ptr<Use>> toUses(ThreadState& state, Napi::Value value);

// Runs a call that asks a pool for memory. JavaScript retries after these two failures, so they are not thrown.
template <class Action>
Napi::Value outcomeOf(Napi::Env env, Action action) {
  try {
    action();
    return Napi::String::New(env, "ok");
  } catch (const OutOfMemory&) {
    return Napi::String::New(env, "short");
  } catch (const PoolClosed&) {
    return Napi::String::New(env, "closed");
  }
}

// Adds functions to the addon. Each takes (ThreadState&, const Info&) and returns a value or nothing.
class Exports {
 public:
  Exports(Napi::Object target, ThreadState& state) : target_(target), state_(state) {}

  template <auto Function>
  void add(const char* name) {
    target_.Set(name, Napi::Function::New<&call<Function>>(target_.Env(), name, &state_));
  }
  void addRaw(const char* name, napi_callback callback);

 private:
  template <auto Function>
  static Napi::Value call(const Info& info) {
    try {
      if constexpr (std::is_void_v<decltype(Function(ThreadState::of(info), info))>) {
        Function(ThreadState::of(info), info);
        return {};
      } else {
        return Function(ThreadState::of(info), info);
      }
    } catch (...) {
      throw currentError(info.Env());
    }
  }

  Napi::Object target_;
  ThreadState& state_;
};

void exportEnvironment(Exports& exports);
void exportPools(Exports& exports);
void exportBuffers(Exports& exports);
void exportCopying(Exports& exports);
void exportViews(Exports& exports);
void exportTransferring(Exports& exports);
void exportTrackers(Exports& exports);
void exportCollectionRequests(Exports& exports);
void exportQueueing(Exports& exports);
void exportResizing(Exports& exports);
void exportSharing(Exports& exports);
void exportStreams(Exports& exports);
void exportWaits(Exports& exports);
void exportObserving(Exports& exports);
void exportRawDriver(Exports& exports);
void exportUses(Exports& exports);
void exportSessions(Exports& exports);

}  // namespace cuda_allocator::binding
