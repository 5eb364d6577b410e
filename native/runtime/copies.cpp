#include "runtime/copies.h"

#include <cstring>

#include "runtime/errors.h"
#include "runtime/pool_registry.h"

namespace cuda_allocator::copies {
namespace {

constexpr Bytes kChunk = 8 * kMiB;

// A buffer's stream, kept open for one operation.
struct OpenStream {
  explicit OpenStream(const Buffer& buffer) : access(buffer.pool->relocator().access()) {
    checkUsable(*buffer.block);
    // Another thread may close the stream between the two steps; the second round then gets the default stream.
    do {
      open.reset();
      stream = buffer.pool->streamOf(buffer.block);
    } while (!open.emplace(*stream));
    stream->catchUp();
  }
  Device& device() const { return stream->device(); }
  StreamHandle handle() const { return open->handle(); }
  Fence mark() const { return {stream, stream->markOrThrow()}; }
  // Work on a capturing stream joins the graph, as its owner intends. Waiting, or using the default stream, ruins it.
  void refuseIfCapturing() const {
    if (device().capturing(handle())) throw captureError();
  }
  void refuseIfHarmful() const {
    if (stream->isDefault()) refuseIfCapturing();
  }

  Relocator::Access access;
  std::shared_ptr<Stream> stream;
  std::optional<Stream::Open> open;
};

// A plain copy runs on the default stream. Any other stream goes through pinned memory, so that it waits for
// nothing but its own work; if there is none to be had, waiting for both is still correct.
template <class Plain, class Staged>
void copyNow(const Buffer& buffer, Bytes size, Plain plain, Staged staged) {
  if (size == 0) return;
  const Relocator::Access access = buffer.pool->relocator().access();
  std::shared_ptr<Stream> stream;
  {
    const OpenStream open(buffer);
    open.refuseIfCapturing();
    stream = open.stream;
  }
  Device& device = stream->device();
  if (stream->isDefault() || device.traits().synchronous) return plain(device);
  std::optional<Staging> staging;
  try {
    staging.emplace(buffer, std::min(size, kChunk));
  } catch (const OutOfMemory&) {
    if (device.capturing(kDefaultStream)) throw captureError();
    finishQueued(buffer);
    return plain(device);
  }
  for (Bytes done = 0; done < size; done += kChunk) staged(*staging, done, std::min(kChunk, size - done));
}

// A shared buffer that is opened twice is two blocks, and may be at two addresses.
bool sameMemory(const Block& a, const Block& b) {
  const CustomSegment* first = customSegmentOf(a);
  const CustomSegment* second = customSegmentOf(b);
  return first && second ? first->id() == second->id() : &a == &b;
}

Device& addressOwner(const Block& block, Device& poolsDevice) {
  const CustomSegment* segment = customSegmentOf(block);
  return segment && segment->addressOwner() ? *segment->addressOwner() : poolsDevice;
}

void copyThroughHost(const Buffer& target, Bytes offset, const Buffer& source, Bytes sourceOffset, Bytes size) {
  std::vector<std::uint8_t> bounce(std::min(size, kChunk));
  const bool backwards = offset > sourceOffset;
  for (Bytes done = 0; done < size; done += kChunk) {
    const std::span part(bounce.data(), std::min(kChunk, size - done));
    const Bytes at = backwards ? size - done - part.size() : done;
    read(source, sourceOffset + at, part);
    write(target, offset + at, part);
  }
}

}  // namespace

void wait(const Fence& fence) {
  if (!fence.stream->knownReached(fence.ticket) && !fence.stream->waitUntil(fence.ticket)) throw captureError();
  if (const auto failure = fence.stream->failure()) throw *failure;
}

void checkRange(const Buffer& buffer, Bytes offset, Bytes size) {
  const Bytes length = buffer.block->requested();
  if (offset <= length && size <= length - offset) return;
  throw std::out_of_range("Expected a range within the buffer's " + std::to_string(length) + " bytes, received " +
                          std::to_string(size) + " bytes at offset " + std::to_string(offset));
}

Staging::Staging(const Buffer& buffer, Bytes size)
    : pinned_(withOpenPool([&] { return PoolRegistry::instance().pinnedPool(buffer.pool->backend); },
                           [&](const PoolPtr& pool) { return Buffer{pool, pool->allocate(size)}; })) {}

Staging::~Staging() { pinned_.pool->freeWithoutThrowing(pinned_.block); }

void write(const Buffer& target, Bytes offset, std::span<const std::uint8_t> source) {
  checkRange(target, offset, source.size());
  copyNow(
      target, source.size(),
      [&](Device& device) { device.write(target.block->address + offset, source.data(), source.size()); },
      [&](const Staging& staging, Bytes at, Bytes size) {
        std::memcpy(staging.data(), source.data() + at, size);
        wait(queue(Direction::ToDevice, target, offset + at, staging.buffer(), 0, size));
      });
}

void read(const Buffer& source, Bytes offset, std::span<std::uint8_t> target) {
  checkRange(source, offset, target.size());
  copyNow(
      source, target.size(),
      [&](Device& device) { device.read(target.data(), source.block->address + offset, target.size()); },
      [&](const Staging& staging, Bytes at, Bytes size) {
        wait(queue(Direction::ToHost, source, offset + at, staging.buffer(), 0, size));
        std::memcpy(target.data() + at, staging.data(), size);
      });
}

void fill(const Buffer& target, std::uint8_t value, Bytes offset, Bytes size) {
  checkRange(target, offset, size);
  if (size == 0) return;
  const OpenStream open(target);
  open.refuseIfHarmful();
  open.device().queueFill(target.block->address + offset, value, size, open.handle());
}

void zeroUnwritten(const Buffer& target, Bytes offset, Bytes size) {
  checkRange(target, offset, size);
  if (customSegmentOf(*target.block) && target.pool->backend.kind == BackendKind::Host) return;  // a new file
  const OpenStream open(target);
  open.refuseIfHarmful();
  open.device().queueZeros(target.block->address + offset, size, open.handle());
}

void clearPadding(const Buffer& target) {
  const Block& block = *target.block;
  if (block.size == block.requested()) return;
  const OpenStream open(target);
  open.refuseIfCapturing();
  open.device().queueFill(block.address + block.requested(), 0, block.size - block.requested(), open.handle());
}

void finishQueued(const Buffer& buffer) {
  const Fence queued = OpenStream(buffer).mark();
  wait(queued);
}

void finishCopies(const Buffer& pinned) {
  if (!pinned.block->uses) return;
  for (const Fence& copy : pinned.block->uses->fences) wait(copy);
}

void order(Stream& waiter, Stream& other) {
  if (&waiter == &other) return;
  waiter.catchUp();
  if (!waiter.follow(other, other.markOrThrow())) throw captureError();
}

void copy(const Buffer& target, Bytes offset, const Buffer& source, Bytes sourceOffset, Bytes size) {
  checkRange(target, offset, size);
  checkRange(source, sourceOffset, size);
  if (size == 0) return;
  const bool overlap = sameMemory(*target.block, *source.block) &&
                       std::max(offset, sourceOffset) < std::min(offset, sourceOffset) + size;
  if (overlap || target.pool->backend.kind != source.pool->backend.kind)
    return copyThroughHost(target, offset, source, sourceOffset, size);

  const OpenStream to(target);
  const OpenStream from(source);
  const bool twoDevices = &to.device() != &from.device();
  twoDevices ? to.refuseIfCapturing() : to.refuseIfHarmful();  // a graph takes no peer copy
  const bool twoStreams = twoDevices || to.handle() != from.handle();
  if (twoStreams) order(*to.stream, *from.stream);
  const Address targetAddress = target.block->address + offset;
  const Address sourceAddress = source.block->address + sourceOffset;
  if (twoDevices) {
    to.device().queuePeerCopy(targetAddress, addressOwner(*target.block, to.device()), sourceAddress,
                              addressOwner(*source.block, from.device()), size, to.handle());
  } else {
    to.device().queueCopy(targetAddress, sourceAddress, size, to.handle());
  }
  if (!twoStreams) return;
  try {
    order(*from.stream, *to.stream);  // a later write to the source, or its reuse, must not overtake the copy
  } catch (const BackendError&) {
    source.pool->addUse(source.block, to.stream, to.stream->ticket());
    throw;
  }
}

Fence queue(Direction direction, const Buffer& buffer, Bytes offset, const Buffer& pinned, Bytes pinnedOffset,
            Bytes size) {
  checkRange(buffer, offset, size);
  checkRange(pinned, pinnedOffset, size);
  if (pinned.pool->backend.kind != buffer.pool->backend.kind)
    throw InvalidState("the pinned memory is another backend's");
  const OpenStream open(buffer);
  open.refuseIfCapturing();
  // Declaring a use can fail the first time, so that comes before the copy. The ticket that counts comes after it.
  pinned.pool->addUse(pinned.block, open.stream, open.stream->ticket());
  const Address device = buffer.block->address + offset;
  const Address host = pinned.block->address + pinnedOffset;
  if (size > 0 && direction == Direction::ToDevice) open.device().queueWrite(device, host, size, open.handle());
  if (size > 0 && direction == Direction::ToHost) open.device().queueRead(host, device, size, open.handle());
  const Ticket ticket = open.stream->ticket();
  pinned.pool->addUse(pinned.block, open.stream, ticket);
  open.stream->noteUnmarked(ticket);
  open.stream->markOrThrow();
  return {open.stream, ticket};
}

}  // namespace cuda_allocator::copies
