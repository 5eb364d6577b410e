// One run of a model, whose inputs and outputs may be buffers.
#pragma once

#include <span>

#include "onnxruntime/model.h"

namespace cuda_allocator::ort {

// Some of ONNX Runtime's Arm kernels read up to 30 bytes past a tensor.
inline constexpr Bytes kInputPadding = 32;

struct Input {
  std::string name;
  int type = 0;
  std::vector<std::int64_t> dims;
  // A buffer, which the caller keeps live and in place until the run has ended, or bytes on the host, or strings.
  Buffer buffer;
  HostBytes bytes;
  std::vector<std::string> strings;
  Bytes offset = 0;  // where the tensor starts in `buffer`
  Bytes size = 0;    // and how much of `buffer` it is
};

struct Output {
  std::string name;
  bool onDevice = false;

  // What a run fills in. The bytes last as long as the Run, which also frees the buffer unless that is taken.
  int type = 0;
  std::vector<std::int64_t> dims;
  Buffer buffer;
  std::span<const char> bytes;
  std::vector<std::string> strings;
};

struct RunSettings {
  std::optional<int> logSeverity, logVerbosity;
  std::optional<std::string> tag;
  ConfigEntries config;
};

class Run {
 public:
  // The run will follow the work that is now queued on its inputs' streams.
  Run(const Attached& attached, std::vector<Input> inputs, std::vector<Output> outputs, const RunSettings& settings);
  ~Run() { dropResults(); }
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  // However it ends, the device has finished with the inputs. After a failure it may be called again.
  void execute(const Model& model);
  // Makes execute() fail soon. Any thread may call it.
  void cancel() noexcept;
  // The same, but only for the call that is under way.
  void interrupt() noexcept { api_.ReleaseStatus(api_.RunOptionsSetTerminate(options_.get())); }

  void dropResults() noexcept;

  std::vector<Output> outputs;

 private:
  void waitForInputs();
  Buffer upload(const Model& model, const PoolPtr& pool, const Input& input);
  Buffer alignedCopy(const PoolPtr& pool, const Input& input);
  Owned<Value> wrap(const Model& model, const PoolPtr& pool, Input& input);
  Owned<Value> wrapStrings(const Model& model, const Input& input) const;
  std::vector<std::string> stringsOf(const Value* value, std::size_t count) const;
  void compute(const Model& model, const PoolPtr& pool);
  void collect(const Model& model, const PoolPtr& pool, Value* value, Output& output) const;

  const SessionApi api_;
  const Owned<RunOptions> options_;
  std::vector<Input> inputs_;
  std::vector<Fence> inputsReady_;
  std::vector<Buffer> uploads_;
  std::vector<Fence> uploaded_;
  std::vector<Owned<Value>> results_;
  std::mutex mutex_;
  std::condition_variable inputArrived_;  // or the run was cancelled
  bool cancelled_ = false;
};

}  // namespace cuda_allocator::ort
