#include "runtime/named_streams.h"

#include <map>

namespace cuda_allocator {
namespace {

constexpr StreamHandle kLegacyStream = 1;
constexpr StreamHandle kPerThreadStream = 2;

// Weak, so that a stream is forgotten once no pool has memory that depends on it.
struct KnownStreams {
  std::mutex mutex;
  std::map<std::pair<const Device*, StreamHandle>, std::weak_ptr<Stream>> byHandle;
};

KnownStreams& knownStreams() {
  static KnownStreams& streams = *new KnownStreams();
  return streams;
}

}  // namespace

std::shared_ptr<Stream> borrowStream(const std::shared_ptr<Device>& device, StreamHandle handle) {
  if (handle <= kLegacyStream) return Stream::defaultOf(device);
  if (handle == kPerThreadStream)
    throw std::out_of_range("Expected a stream that every thread can name, received the per-thread stream");
  if (!device->ownsStream(handle)) {
    throw std::out_of_range("Expected handle to be a stream of the primary context of device " +
                            std::to_string(device->ordinal()) + ", received " + std::to_string(handle));
  }
  return Stream::borrow(device, handle);
}

std::shared_ptr<Stream> streamNamed(const std::shared_ptr<Device>& device, StreamHandle handle) {
  if (handle <= kLegacyStream) return borrowStream(device, handle);
  KnownStreams& known = knownStreams();
  std::unique_lock lock(known.mutex);
  std::shared_ptr<Stream> stream = known.byHandle[{device.get(), handle}].lock();
  if (!stream) {
    std::erase_if(known.byHandle, [](const auto& entry) { return entry.second.expired(); });
    stream = borrowStream(device, handle);
    known.byHandle.emplace(std::pair(device.get(), handle), stream);
  }
  lock.unlock();
  stream->orderBehindMarks();
  return stream;
}

}  // namespace cuda_allocator
