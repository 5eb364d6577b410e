#include "onnxruntime/run.h"

#include <algorithm>
#include <list>

#include "core/streams/fence_watch.h"
#include "onnxruntime/work.h"
#include "runtime/copies.h"

namespace cuda_allocator::ort {
namespace {

// A run that fails may leave work queued that reads its inputs.
void drainDevice(const ManagedPool& pool) noexcept {
  try {
    waitForDevices({openDevice(pool.backend, pool.ordinal)});
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the run's own error says more
  }
}

// Leaves the new buffer in `target` even if the copy fails.
void copyIntoNewBuffer(Buffer& target, const PoolPtr& pool, Address source, Bytes size) {
  try {
    target = {pool, Work::current()->allocate(*pool, size, nullptr)};
  } catch (const PoolClosed&) {
    throw;
  } catch (const std::exception& error) {
    if (dynamic_cast<const OutOfMemory*>(&error)) pool->reportFailure(size, nullptr, *Work::current()->label());
    Work::fail(pool, size);
    throw;
  }
  if (size == 0) return;
  const std::shared_ptr<Stream> stream = pool->streamOf(target.block);
  if (stream->device().capturing(kDefaultStream)) throw captureError();
  stream->device().queueCopy(target.block->address, source, size, kDefaultStream);
  copies::wait({stream, stream->markOrThrow()});
}

}  // namespace

Run::Run(const Attached& attached, std::vector<Input> inputs, std::vector<Output> outputs, const RunSettings& settings)
    : outputs(std::move(outputs)),
      api_{{attached.table}},
      options_(api_.create(api_.ReleaseRunOptions, api_.CreateRunOptions)),
      inputs_(std::move(inputs)) {
  RunOptions* options = options_.get();
  if (settings.logSeverity) api_.check(api_.RunOptionsSetRunLogSeverityLevel(options, *settings.logSeverity));
  if (settings.logVerbosity) api_.check(api_.RunOptionsSetRunLogVerbosityLevel(options, *settings.logVerbosity));
  if (settings.tag) api_.check(api_.RunOptionsSetRunTag(options, settings.tag->c_str()));
  for (const auto& [key, value] : settings.config)
    api_.check(api_.AddRunConfigEntry(options, key.c_str(), value.c_str()));

  for (const Input& input : inputs_) {
    if (!input.buffer.block) continue;
    checkUsable(*input.buffer.block);
    const std::shared_ptr<Stream> stream = input.buffer.pool->streamOf(input.buffer.block);
    if (std::ranges::find(inputsReady_, stream, &Fence::stream) == inputsReady_.end())
      inputsReady_.push_back({stream, stream->markOrThrow()});
  }
}

void Run::cancel() noexcept {
  const std::lock_guard lock(mutex_);
  cancelled_ = true;
  inputArrived_.notify_all();
  interrupt();
}

// The session's streams are out of our reach, so this thread waits. It does not block in the driver, as a cancelled run
// must not wait for work that may never end.
void Run::waitForInputs() {
  for (const Fence& fence : inputsReady_) {
    std::optional<std::exception_ptr> outcome;
    if (!fence.stream->reached(fence.ticket)) {
      const FenceWatch watch(fence, [&](const std::exception_ptr& failure) {
        const std::lock_guard lock(mutex_);
        outcome = failure;
        inputArrived_.notify_all();
      });
      std::unique_lock lock(mutex_);
      inputArrived_.wait(lock, [&] { return outcome || cancelled_; });
    }
    if (outcome && *outcome) std::rethrow_exception(*outcome);
    if (const auto failure = fence.stream->failure()) throw *failure;
  }
  const std::lock_guard lock(mutex_);
  if (cancelled_) throw std::runtime_error("The run was cancelled");
}

void Run::execute(const Model& model) {
  const PoolPtr pool = model.attached.pool->open();
  // No pool goes to sleep under the run.
  std::list<Relocator::Access> awake;
  awake.emplace_back(model.attached.pool->first->relocator());
  for (const Input& input : inputs_) {
    if (!input.buffer.block || input.buffer.pool == pool) continue;
    awake.emplace_back(input.buffer.pool->relocator());
    Work::current()->noteReads(*input.buffer.pool);
  }

  dropResults();
  api_.check(api_.RunOptionsUnsetTerminate(options_.get()));
  waitForInputs();
  try {
    compute(model, pool);
    Work::current()->shareStreams();
    if (Work::current()->wentBeyondLimit()) dropResults();
  } catch (...) {
    drainDevice(*pool);
    dropResults();
    throw;
  }
}

// ONNX Runtime would copy a host input into a block that has no stream, and whose free waits for the whole device.
// No buffer means that the input is left to it.
Buffer Run::upload(const Model& model, const PoolPtr& pool, const Input& input) {
  const auto port = std::ranges::find(model.inputs, input.name, &Port::name);
  if (input.bytes.empty() || port == model.inputs.end() || !port->readOnGpu) return {};
  uploads_.reserve(inputs_.size());
  try {
    uploads_.push_back({pool, pool->allocate(input.bytes.size(), nullptr, *Work::current()->label())});
  } catch (const OutOfMemory&) {
    return {};
  } catch (const PoolClosed&) {
    return {};
  }
  const std::span bytes(reinterpret_cast<const std::uint8_t*>(input.bytes.data()), input.bytes.size());
  try {
    // Only queued, so that one wait covers all the inputs.
    const copies::Staging staging(uploads_.back(), bytes.size());
    std::ranges::copy(bytes, staging.data());
    keepLatest(uploaded_,
               copies::queue(copies::Direction::ToDevice, uploads_.back(), 0, staging.buffer(), 0, bytes.size()));
  } catch (const OutOfMemory&) {
    copies::write(uploads_.back(), 0, bytes);
  }
  return uploads_.back();
}

// Some kernels read an input as vectors, unchecked, and a misaligned read ruins the whole CUDA context.
Buffer Run::alignedCopy(const PoolPtr& pool, const Input& input) {
  uploads_.reserve(inputs_.size());
  Buffer copy;
  const auto keep = [&](Buffer* made) {
    if (made->block) uploads_.push_back(*made);
  };
  const std::unique_ptr<Buffer, decltype(keep)> howeverItEnds(&copy, keep);
  copyIntoNewBuffer(copy, pool, input.buffer.block->address + input.offset, input.size);
  return {copy.pool, copy.block};  // not moved from, as it is still to be kept
}

Owned<Value> Run::wrapStrings(const Model& model, const Input& input) const {
  Owned<Value> value = api_.create(api_.ReleaseValue, api_.CreateTensorAsOrtValue, model.hostAllocator,
                                   input.dims.data(), input.dims.size(), kStringType);
  std::vector<const char*> texts;
  std::ranges::transform(input.strings, std::back_inserter(texts), &std::string::c_str);
  if (!texts.empty()) api_.check(api_.FillStringTensor(value.get(), texts.data(), texts.size()));
  return value;
}

std::vector<std::string> Run::stringsOf(const Value* value, std::size_t count) const {
  if (count == 0) return {};
  std::string all(api_.get<std::size_t>(api_.GetStringTensorDataLength, value), '\0');
  std::vector<std::size_t> starts(count + 1, all.size());
  api_.check(api_.GetStringTensorContent(value, all.data(), all.size(), starts.data(), count));
  std::vector<std::string> strings;
  strings.reserve(count);
  for (std::size_t i = 0; i < count; i++) strings.push_back(all.substr(starts[i], starts[i + 1] - starts[i]));
  return strings;
}

Owned<Value> Run::wrap(const Model& model, const PoolPtr& pool, Input& input) {
  if (input.type == kStringType) return wrapStrings(model, input);
  const MemoryInfo* place = model.hostAllocator->Info(model.hostAllocator);
  const bool aligned = input.offset % kAlignment == 0 || input.size == 0;
  Buffer buffer = input.buffer.block ? input.buffer : upload(model, pool, input);
  if (!aligned) buffer = alignedCopy(pool, input);
  const Bytes offset = aligned ? input.offset : 0;
  const Block* block = buffer.block;
  const Bytes size = input.buffer.block ? input.size : input.bytes.size();
  void* data = block ? toPointer(block->address + offset) : nullptr;
  if (block && buffer.pool->backend.kind == BackendKind::Cuda) {
    place = model.attached.info;
  } else if (!block || buffer.pool != pool || block->size < offset + size + kInputPadding) {
    // A block without room to spare could be the end of a mapping. Another pool could sleep before an output that is
    // this input has been read.
    input.bytes.reserve(size + kInputPadding);
    if (block) input.bytes.assign(static_cast<char*>(data), static_cast<char*>(data) + size);
    data = input.bytes.data();
  }
  return api_.create(api_.ReleaseValue, api_.CreateTensorWithDataAsOrtValue, place, data, size, input.dims.data(),
                     input.dims.size(), input.type);
}

void Run::compute(const Model& model, const PoolPtr& pool) {
  Allocator* host = model.hostAllocator;
  Owned<IoBinding> binding = api_.create(api_.ReleaseIoBinding, api_.CreateIoBinding, model.session());
  for (Input& input : inputs_)
    api_.check(api_.BindInput(binding.get(), input.name.c_str(), wrap(model, pool, input).get()));
  for (const Output& output : outputs)
    api_.check(api_.BindOutputToDevice(binding.get(), output.name.c_str(),
                                       output.onDevice ? model.attached.info : host->Info(host)));
  for (const Fence& fence : std::exchange(uploaded_, {})) copies::wait(fence);
  // It returns once its streams are idle.
  api_.check(api_.RunWithBinding(model.session(), options_.get(), binding.get()));

  results_.reserve(outputs.size());
  Value** values = nullptr;
  std::size_t count = 0;
  api_.check(api_.GetBoundOutputValues(binding.get(), host, &values, &count));
  for (Value* value : std::span(values, count)) results_.emplace_back(value, api_.ReleaseValue);
  host->Free(host, static_cast<void*>(values));
  binding.reset();

  for (std::size_t i = 0; i < outputs.size(); i++) {
    collect(model, pool, results_.at(i).get(), outputs[i]);
    // ONNX Runtime must let go of the address before the buffer can be freed and the address be given to it again.
    if (!outputs[i].onDevice) continue;
    results_[i].reset();
    outputs[i].buffer.pool->relabel(outputs[i].buffer.block->address, SessionThreads::current()->outputsLabel);
  }
}

void Run::collect(const Model& model, const PoolPtr& pool, Value* value, Output& output) const {
  if (api_.get<int>(api_.IsTensor, value) == 0)
    throw std::runtime_error("The output '" + output.name + "' is not a tensor, and JavaScript can hold no other kind");
  const auto info = api_.create(api_.ReleaseTensorTypeAndShapeInfo, api_.GetTensorTypeAndShape, value);
  output.type = api_.get<int>(api_.GetTensorElementType, info.get());
  output.dims = dimsOf(api_, info.get());
  if (output.type == kStringType) {
    output.strings = stringsOf(value, api_.get<std::size_t>(api_.GetTensorShapeElementCount, info.get()));
    return;
  }
  const auto size = api_.get<std::size_t>(api_.GetTensorSizeInBytes, value);
  const auto* data = static_cast<const char*>(api_.get<void*>(api_.GetTensorMutableData, value));
  if (!output.onDevice) {
    output.bytes = {data, size};
    return;
  }

  // A block on the host is padded, so it is longer than its tensor. An output that is just an input has no block.
  const auto address = reinterpret_cast<Address>(data);
  const bool takeOver = size > 0 && pool->backend.kind == BackendKind::Cuda;
  if (const std::optional<Buffer> taken = takeOver ? model.attached.memory->take(address) : std::nullopt) {
    output.buffer = *taken;
    return;
  }
  try {
    copyIntoNewBuffer(output.buffer, pool, address, size);
  } catch (const PoolClosed&) {
    copyIntoNewBuffer(output.buffer, model.attached.pool->open(), address, size);
  }
}

void Run::dropResults() noexcept {
  results_.clear();
  for (const Buffer& buffer : std::exchange(uploads_, {})) buffer.pool->freeWithoutThrowing(buffer.block);
  for (Output& output : outputs) {
    const Buffer buffer = std::exchange(output.buffer, {});
    if (buffer.block) buffer.pool->freeWithoutThrowing(buffer.block);
  }
}

}  // namespace cuda_allocator::ort
