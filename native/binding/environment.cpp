// The environment's settings, for a thread whose variables may differ from the process's.
#include "runtime/environment.h"

#include "backend/host_device.h"
#include "binding/glue.h"
#include "runtime/configuration.h"

namespace cuda_allocator::binding {
namespace {

Environment toEnvironment(Napi::Value variables) {
  return parseEnvironment([&](const std::string& name) {
    const Napi::Value value = variables.As<Napi::Object>().Get(name);
    return value.IsUndefined() ? "" : value.ToString().Utf8Value();
  });
}

// (variables). Gives the options in the form that toOptions() reads, with the thread's own beside them.
Napi::Value readEnvironment(ThreadState& /*state*/, const Info& info) {
  const Napi::Env env = info.Env();
  const auto [options, recordTo, collect, captureStacks] = toEnvironment(info[0]);
  const auto from = [&](auto value) { return Napi::Value::From(env, value); };
  const auto size = [&](Bytes bytes) {
    return from(bytes == kUnlimited ? std::numeric_limits<double>::infinity() : static_cast<double>(bytes));
  };
  const auto limit = [&](const Limit& given) -> Napi::Value {
    Napi::Object share = Napi::Object::New(env);
    share.Set("share", given.share);
    return given.share > 0 ? share : size(given.bytes);
  };
  const auto set = [](Napi::Object target, const char* name, const auto& option, auto convert) {
    if (option) target.Set(name, convert(*option));
  };

  const Napi::Object shared = Napi::Object::New(env);
  set(shared, "splitThreshold", options.splitThreshold, size);
  set(shared, "recycleThreshold", options.recycleThreshold, size);
  set(shared, "limit", options.limit, limit);
  set(shared, "maxCached", options.maxCached, size);
  set(shared, "headroom", options.headroom, size);
  set(shared, "pinnedLimit", options.pinnedLimit, limit);
  set(shared, "idleTimeout", options.idleTimeout, [&](auto timeout) { return size(timeout.count() / 1000); });
  set(shared, "virtualMemory", options.virtualMemory, [&](VirtualMemory mode) {
    return mode == VirtualMemory::Auto ? from("auto") : from(mode == VirtualMemory::Required);
  });
  set(shared, "backend", options.backend, [&](BackendChoice choice) {
    return from(choice == BackendChoice::Auto ? "auto" : (choice == BackendChoice::Cuda ? "cuda" : "host"));
  });
  set(shared, "peers", options.peers, [&](const Peers& peers) -> Napi::Value {
    Napi::Array list = Napi::Array::New(env);
    for (const int device : peers.devices) list.Set(list.Length(), device);
    return peers.all ? from("all") : list;
  });

  const Napi::Object thread = Napi::Object::New(env);
  set(thread, "collect", collect,
      [&](Collect how) { return how == Collect::All ? from("all") : from(how == Collect::Safe); });
  set(thread, "captureStacks", captureStacks, from);

  Napi::Object result = Napi::Object::New(env);
  result.Set("shared", shared);
  result.Set("thread", thread);
  return result;
}

// (variables, usable host memory, forked). Returns whether this call was the process's first.
Napi::Value setEnvironment(ThreadState& /*state*/, const Info& info) {
  setContainerLimit(toBytes(info[1]));
  return Napi::Boolean::New(info.Env(),
                            Configuration::instance().setEnvironment(toEnvironment(info[0]), flagAt(info, 2)));
}

}  // namespace

void exportEnvironment(Exports& exports) {
  exports.add<readEnvironment>("readEnvironment");
  exports.add<setEnvironment>("setEnvironment");
}

}  // namespace cuda_allocator::binding
