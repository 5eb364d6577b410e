// A GPU's streams, events and copies.
#include "backend/cuda_device.h"
#include "backend/platform.h"

namespace cuda_allocator {
namespace {

cu::Event toCudaEvent(EventHandle event) { return static_cast<cu::Event>(toPointer(event)); }

template <class Signature, class Handle>
bool finished(const cu::Function<Signature>& query, Handle handle) {
  const cu::Result result = cu::tryCall(query, handle);
  if (result != cu::kNotReady) cu::check(result, query.name);
  return result == cu::kSuccess;
}

}  // namespace

StreamHandle CudaDevice::createStream() {
  cu::Stream stream = nullptr;
  run(api_.cuStreamCreate, &stream, cu::kStreamNonBlocking);
  return reinterpret_cast<StreamHandle>(stream);
}

void CudaDevice::destroyStream(StreamHandle stream) { run(api_.cuStreamDestroy_v2, toCudaStream(stream)); }

bool CudaDevice::ownsStream(StreamHandle stream) {
  // The driver follows a handle as a pointer, so a number that points nowhere would crash it.
  if (stream % alignof(void*) != 0 || !platform::isMapped(stream)) return false;
  if (capturing(stream)) return true;  // asking for its context could ruin the capture
  cu::Context context = nullptr;
  cu::GreenContext green = nullptr;
  // A green context is a part of the primary one, which only the later call reveals.
  api_.cuStreamGetCtx_v2.address ? run(api_.cuStreamGetCtx_v2, toCudaStream(stream), &context, &green)
                                 : run(api_.cuStreamGetCtx, toCudaStream(stream), &context);
  return context == context_;
}

std::optional<std::uint64_t> CudaDevice::streamId(StreamHandle stream) {
  if (!api_.cuStreamGetId.address || capturing(stream)) return std::nullopt;
  const cu::ContextScope scope = enter();
  unsigned long long id = 0;
  const cu::Result result = cu::tryCall(api_.cuStreamGetId, toCudaStream(stream), &id);
  return result == cu::kSuccess ? std::optional<std::uint64_t>(id) : std::nullopt;
}

bool CudaDevice::capturing(StreamHandle stream) {
  int status = cu::kCaptureStatusNone;
  // Cache hits ask this. A named stream knows its context, so making one current is usually not needed.
  if (stream != kDefaultStream && cu::tryCall(api_.cuStreamIsCapturing, toCudaStream(stream), &status) == cu::kSuccess)
    return status != cu::kCaptureStatusNone;
  const cu::ContextScope scope = enter();
  const cu::Result result = cu::tryCall(api_.cuStreamIsCapturing, toCudaStream(stream), &status);
  if (result == cu::kCaptureImplicit) return true;  // the default stream, while a blocking stream captures
  cu::check(result, api_.cuStreamIsCapturing.name);
  return status != cu::kCaptureStatusNone;
}

bool CudaDevice::streamIdle(StreamHandle stream) {
  const cu::ContextScope scope = enter();
  return finished(api_.cuStreamQuery, toCudaStream(stream));
}

void CudaDevice::synchronizeStream(StreamHandle stream) { run(api_.cuStreamSynchronize, toCudaStream(stream)); }

void CudaDevice::synchronizeAll() { run(api_.cuCtxSynchronize); }

EventHandle CudaDevice::recordEvent(StreamHandle stream) {
  const cu::ContextScope scope = enter();
  cu::Event event = nullptr;
  {
    const std::lock_guard lock(mutex_);
    if (!spareEvents_.empty()) {
      event = spareEvents_.back();
      spareEvents_.pop_back();
    }
  }
  // Blocking, so that a wait sleeps where it would otherwise spin a core.
  if (!event) cu::call(api_.cuEventCreate, &event, cu::kEventDisableTiming | cu::kEventBlockingSync);
  const cu::Result result = cu::tryCall(api_.cuEventRecord, event, toCudaStream(stream));
  if (result != cu::kSuccess) discardEvent(reinterpret_cast<EventHandle>(event));
  cu::check(result, api_.cuEventRecord.name);
  return reinterpret_cast<EventHandle>(event);
}

void CudaDevice::discardEvent(EventHandle event) noexcept {
  try {
    const std::lock_guard lock(mutex_);
    spareEvents_.push_back(toCudaEvent(event));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the event then goes with the context
  }
}

bool CudaDevice::eventDone(EventHandle event) {
  const cu::ContextScope scope = enter();
  return finished(api_.cuEventQuery, toCudaEvent(event));
}

void CudaDevice::synchronizeEvent(EventHandle event) { run(api_.cuEventSynchronize, toCudaEvent(event)); }

void CudaDevice::streamWaitEvent(StreamHandle stream, EventHandle event) {
  run(api_.cuStreamWaitEvent, toCudaStream(stream), toCudaEvent(event), 0);
}

void CudaDevice::write(Address target, const void* source, Bytes size) {
  const cu::ContextScope scope = enter();
  cu::call(api_.cuMemcpyHtoD_v2, target, source, size);
  // From pageable memory the call returns once the bytes are staged, not once they have arrived.
  cu::call(api_.cuStreamSynchronize, toCudaStream(kDefaultStream));
}

void CudaDevice::read(void* target, Address source, Bytes size) { run(api_.cuMemcpyDtoH_v2, target, source, size); }

void CudaDevice::queueWrite(Address target, Address pinned, Bytes size, StreamHandle stream) {
  run(api_.cuMemcpyHtoDAsync_v2, target, toPointer(pinned), size, toCudaStream(stream));
}

void CudaDevice::queueRead(Address pinned, Address source, Bytes size, StreamHandle stream) {
  run(api_.cuMemcpyDtoHAsync_v2, toPointer(pinned), source, size, toCudaStream(stream));
}

void CudaDevice::queueCopy(Address target, Address source, Bytes size, StreamHandle stream) {
  run(api_.cuMemcpyDtoDAsync_v2, target, source, size, toCudaStream(stream));
}

void CudaDevice::queuePeerCopy(Address target, Device& targetOwner, Address source, Device& sourceOwner, Bytes size,
                               StreamHandle stream) {
  const auto contextOf = [](Device& owner) { return static_cast<CudaDevice&>(owner).context(); };
  run(api_.cuMemcpyPeerAsync, target, contextOf(targetOwner), source, contextOf(sourceOwner), size,
      toCudaStream(stream));
}

void CudaDevice::queueFill(Address target, std::uint8_t value, Bytes size, StreamHandle stream) {
  run(api_.cuMemsetD8Async, target, value, size, toCudaStream(stream));
}

}  // namespace cuda_allocator
