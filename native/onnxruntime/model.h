// A model that ONNX Runtime has loaded on an attached pool.
#pragma once

#include "onnxruntime/attach.h"
#include "onnxruntime/session_threads.h"

namespace cuda_allocator::ort {

using HostBytes = std::vector<char>;
using ConfigEntries = std::vector<std::pair<std::string, std::string>>;

// Whatever is absent keeps ONNX Runtime's default.
struct ModelSettings {
  std::optional<Path> path;
  HostBytes bytes;  // the model, if there is no path
  std::vector<std::pair<Path, HostBytes>> externalData;
  std::vector<std::pair<std::string, std::int64_t>> freeDimensions;
  ConfigEntries config;
  std::vector<std::pair<std::string, ConfigEntries>> providers;  // by ONNX Runtime's names, but for the CPU
  std::optional<int> intraOpThreads, interOpThreads, optimizationLevel, executionMode, logSeverity, logVerbosity;
  std::optional<std::string> logId;
  std::optional<Path> optimizedModelPath, profilePrefix;
  bool memoryPattern = true;
  bool cpuArena = true;
};

// An input or output of a model.
struct Port {
  std::string name;
  int type = 0;  // of its elements, or 0 if it is no tensor
  std::vector<std::int64_t> dims;
  std::vector<std::string> dimNames;  // of the dimensions that are -1
  bool readOnGpu = false;             // of an input
};

std::vector<std::int64_t> dimsOf(const SessionApi& api, const TensorTypeAndShapeInfo* info);

class Model {
 public:
  Model(const Attached& attached, SessionThreads& threads, std::shared_ptr<ModelSettings> settings);

  void endProfiling() const;
  Session* session() const { return session_.get(); }

  const Attached attached;
  const SessionApi api;
  Allocator* const hostAllocator;
  std::vector<Port> inputs, outputs;

 private:
  Owned<SessionOptions> buildOptions();
  void addProvider(SessionOptions* options, const std::string& name, const ConfigEntries& entries) const;
  void addExternalData(SessionOptions* options);
  void locateInputs();
  Port describe(bool input, std::size_t index) const;

  std::shared_ptr<ModelSettings> settings_;
  // A count of onnxruntime-node's environment, which must outlive the session.
  Owned<Env> env_;
  Owned<Session> session_;
};

}  // namespace cuda_allocator::ort
