#include "onnxruntime/model.h"

#include <algorithm>

namespace cuda_allocator::ort {

std::vector<std::int64_t> dimsOf(const SessionApi& api, const TensorTypeAndShapeInfo* info) {
  std::vector<std::int64_t> dims(api.get<std::size_t>(api.GetDimensionsCount, info));
  api.check(api.GetDimensions(info, dims.data(), dims.size()));
  return dims;
}

Model::Model(const Attached& attached, SessionThreads& threads, std::shared_ptr<ModelSettings> settings)
    : attached(attached),
      api{{attached.table}},
      hostAllocator(api.get<Allocator*>(api.GetAllocatorWithDefaultOptions)),
      settings_(std::move(settings)),
      env_(api.create(api.ReleaseEnv, api.CreateEnv, kLogWarnings, "cuda-allocator")),
      session_(nullptr, api.ReleaseSession) {
  const Owned<SessionOptions> options = buildOptions();
  threads.addThreadsOf(api, options.get());
  session_.reset(settings_->path
                     ? api.get<Session*>(api.CreateSession, env_.get(), settings_->path->c_str(), options.get())
                     : api.get<Session*>(api.CreateSessionFromArray, env_.get(), settings_->bytes.data(),
                                         settings_->bytes.size(), options.get()));
  // ONNX Runtime has copied the model, unless an entry such as session.use_ort_model_bytes_directly says otherwise.
  const auto borrows = [](const auto& entry) { return entry.first.ends_with("_directly"); };
  if (std::ranges::none_of(settings_->config, borrows)) settings_.reset();

  inputs.resize(api.get<std::size_t>(api.SessionGetInputCount, session()));
  outputs.resize(api.get<std::size_t>(api.SessionGetOutputCount, session()));
  for (std::size_t i = 0; i < inputs.size(); i++) inputs[i] = describe(true, i);
  for (std::size_t i = 0; i < outputs.size(); i++) outputs[i] = describe(false, i);
  locateInputs();
}

void Model::locateInputs() {
  std::vector<const MemoryInfo*> places(inputs.size());
  // Not knowing only leaves the copies to ONNX Runtime.
  if (places.empty() ||
      Owned<Status>(api.SessionGetMemoryInfoForInputs(session(), places.data(), places.size()), api.ReleaseStatus))
    return;
  for (std::size_t i = 0; i < inputs.size(); i++) {
    int device = 0;
    if (places[i]) api.MemoryInfoGetDeviceType(places[i], &device);
    inputs[i].readOnGpu = device == kGpu;
  }
}

Owned<SessionOptions> Model::buildOptions() {
  Owned<SessionOptions> owned = api.create(api.ReleaseSessionOptions, api.CreateSessionOptions);
  SessionOptions* options = owned.get();
  const auto setNumber = [&](auto set, const std::optional<int>& value) {
    if (value) api.check(set(options, *value));
  };
  const auto setText = [&](auto set, const auto& value) {
    if (value) api.check(set(options, value->c_str()));
  };
  setNumber(api.SetIntraOpNumThreads, settings_->intraOpThreads);
  setNumber(api.SetInterOpNumThreads, settings_->interOpThreads);
  setNumber(api.SetSessionGraphOptimizationLevel, settings_->optimizationLevel);
  setNumber(api.SetSessionExecutionMode, settings_->executionMode);
  setNumber(api.SetSessionLogSeverityLevel, settings_->logSeverity);
  setNumber(api.SetSessionLogVerbosityLevel, settings_->logVerbosity);
  setText(api.SetSessionLogId, settings_->logId);
  setText(api.SetOptimizedModelFilePath, settings_->optimizedModelPath);
  setText(api.EnableProfiling, settings_->profilePrefix);
  if (!settings_->memoryPattern) api.check(api.DisableMemPattern(options));
  if (!settings_->cpuArena) api.check(api.DisableCpuMemArena(options));
  for (const auto& [name, size] : settings_->freeDimensions)
    api.check(api.AddFreeDimensionOverrideByName(options, name.c_str(), size));
  for (const auto& [key, value] : settings_->config)
    api.check(api.AddSessionConfigEntry(options, key.c_str(), value.c_str()));
  if (!settings_->externalData.empty()) addExternalData(options);
  for (const auto& [name, entries] : settings_->providers) addProvider(options, name, entries);
  return owned;
}

void Model::addProvider(SessionOptions* options, const std::string& name, const ConfigEntries& entries) const {
  std::vector<const char*> keys;
  std::vector<const char*> values;
  for (const auto& [key, value] : entries) {
    keys.push_back(key.c_str());
    values.push_back(value.c_str());
  }
  // These two have calls of their own.
  if (name == "CUDA") {
    const auto provider = api.create(api.ReleaseCUDAProviderOptions, api.CreateCUDAProviderOptions);
    api.check(api.UpdateCUDAProviderOptions(provider.get(), keys.data(), values.data(), keys.size()));
    api.check(api.SessionOptionsAppendExecutionProvider_CUDA_V2(options, provider.get()));
  } else if (name == "TensorRT") {
    const auto provider = api.create(api.ReleaseTensorRTProviderOptions, api.CreateTensorRTProviderOptions);
    api.check(api.UpdateTensorRTProviderOptions(provider.get(), keys.data(), values.data(), keys.size()));
    api.check(api.SessionOptionsAppendExecutionProvider_TensorRT_V2(options, provider.get()));
  } else {
    api.check(
        api.SessionOptionsAppendExecutionProvider(options, name.c_str(), keys.data(), values.data(), keys.size()));
  }
}

void Model::addExternalData(SessionOptions* options) {
  std::vector<const PathChar*> paths;
  std::vector<char*> contents;
  std::vector<std::size_t> sizes;
  for (auto& [path, bytes] : settings_->externalData) {
    bytes.reserve(1);  // an empty file still needs an address
    paths.push_back(path.c_str());
    contents.push_back(bytes.data());
    sizes.push_back(bytes.size());
  }
  api.check(
      api.AddExternalInitializersFromFilesInMemory(options, paths.data(), contents.data(), sizes.data(), paths.size()));
}

Port Model::describe(bool input, std::size_t index) const {
  char* name =
      api.get<char*>(input ? api.SessionGetInputName : api.SessionGetOutputName, session(), index, hostAllocator);
  Port port{.name = name};
  hostAllocator->Free(hostAllocator, name);

  const auto type = api.create(api.ReleaseTypeInfo, input ? api.SessionGetInputTypeInfo : api.SessionGetOutputTypeInfo,
                               session(), index);
  const auto* tensor = api.get<const TensorTypeAndShapeInfo*>(api.CastTypeInfoToTensorInfo, type.get());
  if (!tensor) return port;
  port.type = api.get<int>(api.GetTensorElementType, tensor);
  port.dims = dimsOf(api, tensor);
  std::vector<const char*> names(port.dims.size(), "");
  api.check(api.GetSymbolicDimensions(tensor, names.data(), names.size()));
  port.dimNames.assign(names.begin(), names.end());
  return port;
}

void Model::endProfiling() const {
  hostAllocator->Free(hostAllocator, api.get<char*>(api.SessionEndProfiling, session(), hostAllocator));
}

}  // namespace cuda_allocator::ort
