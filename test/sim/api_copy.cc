// Copies and fills. Where the contract says that a copy may block it does, and where it may return early it does.
#include <algorithm>

#include "driver.h"

using namespace sim;

namespace {

Work copyWork(const View& target, const View& source, uint64_t size) {
  const auto copy = [target, source, size] {
    std::vector<uint8_t> buffer(std::min<uint64_t>(size, 256 << 10));
    for (uint64_t done = 0; done < size; done += buffer.size()) {
      const uint64_t length = std::min<uint64_t>(buffer.size(), size - done);
      source.read(done, buffer.data(), length);
      target.write(done, buffer.data(), length);
    }
  };
  return {.effect = copy, .touches = {target, source}};
}

View pinnedAt(const void* pointer, size_t size) {
  require(pointer != nullptr, "null pointer argument");
  return memory().pinnedView(reinterpret_cast<uint64_t>(pointer), size);
}

void upload(CUdeviceptr address, const void* pointer, size_t size, CUstream handle, bool plain) {
  const StreamPtr stream = streams().get(handle);
  if (size == 0) return;
  ledger().transferredBytes += size;
  const auto target = [&] { return memory().deviceView(address, size, stream->device, Access::kCopyTo); };
  const View pinned = pinnedAt(pointer, size);
  const bool pageable = pinned.pieces.empty();
  Work work = copyWork(target(), pinned, size);
  if (pageable) {
    if (!plain) countHostWait();
    const OperationPtr drained = streams().queue(*stream, {.touches = std::move(work.touches)});
    work = {};
    scheduler().wait({drained});
    checkHealth(stream->device);
    const auto* bytes = static_cast<const uint8_t*>(pointer);
    const View view = target();  // checked again, since the lock was given up
    work.touches = {view};
    work.effect = [view, staged = std::vector(bytes, bytes + size)] { view.write(0, staged.data(), staged.size()); };
  }
  work.engine = Engine::kCopy;
  work.duration = fromMicros(config().copyMicros);
  const OperationPtr operation = streams().queue(*stream, std::move(work));
  if (plain && !pageable) scheduler().wait({operation});
}

void download(void* pointer, CUdeviceptr address, size_t size, CUstream handle, bool plain) {
  const StreamPtr stream = streams().get(handle);
  if (size == 0) return;
  ledger().transferredBytes += size;
  const View pinned = pinnedAt(pointer, size);
  const bool pageable = pinned.pieces.empty();
  if (pageable && !plain) countHostWait();
  const OperationPtr operation =
      streams().queue(*stream, copyWork(pageable ? pageableView(pointer, size) : pinned,
                                        memory().deviceView(address, size, stream->device, Access::kCopyFrom), size));
  if (plain || pageable) scheduler().wait({operation});
}

void copyBetween(CUdeviceptr target, int targetDevice, CUdeviceptr source, int sourceDevice, size_t size,
                 Stream& stream) {
  if (size == 0) return;
  require(target == source || target >= source + size || source >= target + size, "copy between overlapping ranges");
  streams().queue(stream, copyWork(memory().deviceView(target, size, targetDevice, Access::kCopyTo),
                                   memory().deviceView(source, size, sourceDevice, Access::kCopyFrom), size));
}

void copyOnDevice(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream handle) {
  const StreamPtr stream = streams().get(handle);
  copyBetween(target, stream->device, source, stream->device, size, *stream);
}

void fillOnDevice(CUdeviceptr address, uint8_t value, size_t size, CUstream handle) {
  const StreamPtr stream = streams().get(handle);
  if (size == 0) return;
  const View view = memory().deviceView(address, size, stream->device, Access::kWrite);
  streams().queue(*stream, {.effect = [view, value] { view.fill(value); }, .touches = {view}});
}

}  // namespace

SIM_EXPORT CUresult cuMemcpyHtoD_v2(CUdeviceptr target, const void* source, size_t size) {
  return call(__func__, kNeedsContext | kMayWait, [&] { upload(target, source, size, nullptr, true); });
}

SIM_EXPORT CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr target, const void* source, size_t size, CUstream stream) {
  return call(__func__, kNeedsContext, [&] { upload(target, source, size, stream, false); });
}

SIM_EXPORT CUresult cuMemcpyDtoH_v2(void* target, CUdeviceptr source, size_t size) {
  return call(__func__, kNeedsContext | kMayWait, [&] { download(target, source, size, nullptr, true); });
}

SIM_EXPORT CUresult cuMemcpyDtoHAsync_v2(void* target, CUdeviceptr source, size_t size, CUstream stream) {
  return call(__func__, kNeedsContext, [&] { download(target, source, size, stream, false); });
}

SIM_EXPORT CUresult cuMemcpyDtoD_v2(CUdeviceptr target, CUdeviceptr source, size_t size) {
  return call(__func__, kNeedsContext | kMayWait, [&] { copyOnDevice(target, source, size, nullptr); });
}

SIM_EXPORT CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream) {
  return call(__func__, kNeedsContext, [&] { copyOnDevice(target, source, size, stream); });
}

SIM_EXPORT CUresult cuMemcpyPeerAsync(CUdeviceptr target, CUcontext targetContext, CUdeviceptr source,
                                      CUcontext sourceContext, size_t size, CUstream stream) {
  return call(__func__, kNeedsContext, [&] {
    const int targetDevice = deviceOf(targetContext);
    const int sourceDevice = deviceOf(sourceContext);
    checkHealth(targetDevice);
    checkHealth(sourceDevice);
    copyBetween(target, targetDevice, source, sourceDevice, size, *streams().get(stream));
  });
}

SIM_EXPORT CUresult cuMemsetD8_v2(CUdeviceptr address, unsigned char value, size_t size) {
  return call(__func__, kNeedsContext, [&] { fillOnDevice(address, value, size, nullptr); });
}

SIM_EXPORT CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t size, CUstream stream) {
  return call(__func__, kNeedsContext, [&] { fillOnDevice(address, value, size, stream); });
}
