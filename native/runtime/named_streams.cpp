#include "runtime/named_streams.h"

#include <map>

#include "runtime/managed_pool.h"

namespace cuda_allocator {
namespace {

constexpr StreamHandle kLegacyStream = 1;
constexpr StreamHandle kPerThreadStream = 2;

// Weak, so that a stream is forgotten once no pool has memory that depends on it.
struct KnownStreams {
  struct Entry {
    std::weak_ptr<Stream> stream;
    std::optional<std::uint64_t> id;  // the driver's, which tells it from a later stream with the same handle
  };
  std::mutex mutex;
  std::map<std::pair<const Device*, StreamHandle>, Entry> byHandle;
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
  const std::pair key(device.get(), handle);
  std::shared_ptr<Stream> stream = known.byHandle[key].stream.lock();
  const bool isNew = !stream;
  if (isNew) {
    std::erase_if(known.byHandle, [](const auto& entry) { return entry.second.stream.expired(); });
    stream = borrowStream(device, handle);
  }
  KnownStreams::Entry& entry = known.byHandle[key];
  if (const std::optional<std::uint64_t> id = device->streamId(handle)) {
    if (!isNew && entry.id && entry.id != id) std::exchange(stream, borrowStream(device, handle))->close(false);
    entry.id = id;
  }
  entry.stream = stream;
  const bool identified = entry.id.has_value();
  lock.unlock();
  if (!identified) stream->orderBehindMarks();
  return stream;
}

void closeStream(Stream& stream, bool mayTouch) {
  stream.close(mayTouch);
  if (stream.isDefault() || stream.knownReached(stream.ticket())) return;
  const auto hasBuffers = [&](const PoolPtr& pool) { return pool->hasLiveBlocksOn(stream); };
  try {
    if (stream.hasUsers() || std::ranges::any_of(ManagedPool::all(), hasBuffers))
      Stream::defaultOf(stream.device().shared_from_this())->follow(stream, stream.ticket());
  } catch (const BackendError&) {  // NOLINT(bugprone-empty-catch): each buffer's next operation tries again
  }
}

}  // namespace cuda_allocator
