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

View hostView(const void* pointer, size_t size) {
  const View pinned = pinnedAt(pointer, size);
  return pinned.pieces.empty() ? pageableView(const_cast<void*>(pointer), size) : pinned;
}

Work onCopyEngine(Work work) {
  work.engine = Engine::kCopy;
  work.duration = fromMicros(config().copyMicros);
  return work;
}

Work overLink(Work work, size_t size, bool pageable) {
  const double speed = pageable ? config().pageableBytesPerSecond : config().pinnedBytesPerSecond;
  if (speed == 0) return work;
  work.engine = Engine::kCopy;
  work.duration += fromMicros(1e6 * static_cast<double>(size) / speed);
  return work;
}

void upload(CUdeviceptr address, const void* pointer, size_t size, CUstream handle, bool plain) {
  const StreamPtr stream = streams().get(handle);
  if (size == 0) return;
  ledger().transferredBytes += size;
  const auto target = [=, device = stream->device] {
    return memory().deviceView(address, size, device, Access::kWrite);
  };
  const bool pageable = pinnedAt(pointer, size).pieces.empty();
  if (pageable && !plain) countHostWait();
  if (!pageable || stream->capture) {
    const OperationPtr operation = streams().run(*stream, [=] {
      return overLink(onCopyEngine(copyWork(target(), hostView(pointer, size), size)), size, pageable);
    });
    if (plain) scheduler().wait({operation});
    return;
  }
  const OperationPtr drained = streams().queue(*stream, {.touches = {target()}});
  scheduler().wait({drained});
  checkHealth(stream->device);
  const auto* bytes = static_cast<const uint8_t*>(pointer);
  const View view = target();  // checked again, since the lock was given up
  auto write = [view, staged = std::vector(bytes, bytes + size)] { view.write(0, staged.data(), staged.size()); };
  streams().queue(*stream, overLink(onCopyEngine({.effect = std::move(write), .touches = {view}}), size, true));
}

void download(void* pointer, CUdeviceptr address, size_t size, CUstream handle, bool plain) {
  const StreamPtr stream = streams().get(handle);
  if (size == 0) return;
  ledger().transferredBytes += size;
  const bool pageable = pinnedAt(pointer, size).pieces.empty();
  if (pageable && !plain) countHostWait();
  const OperationPtr operation = streams().run(*stream, [=, device = stream->device] {
    const View source = memory().deviceView(address, size, device, Access::kRead);
    return overLink(copyWork(hostView(pointer, size), source, size), size, pageable);
  });
  if (plain || pageable) scheduler().wait({operation});
}

void requireNoOverlap(CUdeviceptr target, CUdeviceptr source, size_t size) {
  require(target == source || target >= source + size || source >= target + size, "copy between overlapping ranges");
}

void copyOnDevice(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream handle) {
  const StreamPtr stream = streams().get(handle);
  if (size == 0) return;
  requireNoOverlap(target, source, size);
  streams().run(*stream, [=, device = stream->device] {
    return copyWork(memory().deviceView(target, size, device, Access::kWrite),
                    memory().deviceView(source, size, device, Access::kRead), size);
  });
}

// One side of a peer copy, which the device that owns it reads or writes.
View ownedView(CUdeviceptr address, size_t size, int device, Access access) {
  for (const View::Piece& piece : memory().deviceView(address, size, device, Access::kPeek).pieces) {
    if (piece.mapping->host || piece.mapping->device != device) {
      breach("the context of device %d does not own 0x%llx", device, address);
    }
  }
  return memory().deviceView(address, size, device, access);
}

void fillOnDevice(CUdeviceptr address, uint8_t value, size_t size, CUstream handle) {
  const StreamPtr stream = streams().get(handle);
  if (size == 0) return;
  streams().run(*stream, [=, device = stream->device]() -> Work {
    const View view = memory().deviceView(address, size, device, Access::kWrite);
    return {.effect = [view, value] { view.fill(value); }, .touches = {view}};
  });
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

SIM_EXPORT CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D* parameters, CUstream stream) {
  return call(__func__, kNeedsContext, [&] {
    const CUDA_MEMCPY2D copy = deref(parameters);
    const size_t width = copy.WidthInBytes;
    failIf(copy.srcPitch < width + copy.srcXInBytes || copy.dstPitch < width + copy.dstXInBytes,
           CUDA_ERROR_INVALID_VALUE);
    const auto between = [&](CUmemorytype source, CUmemorytype target) {
      return copy.srcMemoryType == source && copy.dstMemoryType == target;
    };
    for (size_t row = 0; row < copy.Height; ++row) {
      const size_t from = (copy.srcY + row) * copy.srcPitch + copy.srcXInBytes;
      const size_t to = (copy.dstY + row) * copy.dstPitch + copy.dstXInBytes;
      if (between(CU_MEMORYTYPE_HOST, CU_MEMORYTYPE_DEVICE)) {
        upload(copy.dstDevice + to, static_cast<const char*>(copy.srcHost) + from, width, stream, false);
      } else if (between(CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_HOST)) {
        download(static_cast<char*>(copy.dstHost) + to, copy.srcDevice + from, width, stream, false);
      } else {
        require(between(CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_DEVICE), "these memory types are not simulated");
        copyOnDevice(copy.dstDevice + to, copy.srcDevice + from, width, stream);
      }
    }
  });
}

SIM_EXPORT CUresult cuMemcpyPeerAsync(CUdeviceptr target, CUcontext targetContext, CUdeviceptr source,
                                      CUcontext sourceContext, size_t size, CUstream handle) {
  return call(__func__, kNeedsContext, [&] {
    const int targetDevice = deviceOf(targetContext);
    const int sourceDevice = deviceOf(sourceContext);
    checkHealth(targetDevice);
    checkHealth(sourceDevice);
    const StreamPtr stream = streams().get(handle);
    captures().checkNotCaptured(*stream);
    if (size == 0) return;
    requireNoOverlap(target, source, size);
    streams().run(*stream, [=] {
      Work work = copyWork(ownedView(target, size, targetDevice, Access::kWrite),
                           ownedView(source, size, sourceDevice, Access::kRead), size);
      work.raceCheck = RaceCheck::kAll;
      return onCopyEngine(std::move(work));
    });
  });
}

SIM_EXPORT CUresult cuMemsetD8_v2(CUdeviceptr address, unsigned char value, size_t size) {
  return call(__func__, kNeedsContext, [&] { fillOnDevice(address, value, size, nullptr); });
}

SIM_EXPORT CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t size, CUstream stream) {
  return call(__func__, kNeedsContext, [&] { fillOnDevice(address, value, size, stream); });
}
