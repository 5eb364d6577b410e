#include "onnxruntime/session_memory.h"

#include "onnxruntime/work.h"
#include "runtime/errors.h"
#include "runtime/pool_registry.h"

namespace cuda_allocator::ort {
namespace {

// Some of ONNX Runtime's Arm kernels read up to 30 bytes past a tensor, which could be the end of a mapping.
constexpr Bytes kHostOverread = 32;
// Handles up to this one name a default stream, and not one of a session's own.
constexpr StreamHandle kLastDefaultHandle = 2;

constexpr std::align_val_t kHostAlignment{kAlignment};

// For what no pool should hold. free() knows it by its not being in the tables.
Address allocateFromSystem(Bytes bytes) noexcept {
  if (bytes > kLargestSize) return 0;
  return reinterpret_cast<Address>(::operator new(bytes + kHostOverread, kHostAlignment, std::nothrow));
}

Address allocateInto(BuffersByAddress& table, const PoolPtr& pool, Bytes bytes, const std::shared_ptr<Stream>& stream) {
  Work* work = Work::current();
  static const SharedLabel& unknown = *new SharedLabel(std::make_shared<std::string>("onnxruntime other"));
  const SharedLabel& label = work ? work->label() : unknown;
  const auto take = [&] { return work ? work->allocate(*pool, bytes, stream) : pool->allocate(bytes, stream, *label); };
  return table.allocate(pool, bytes, stream, *label, take, label);
}

}  // namespace

void SessionMemory::setLatest(std::shared_ptr<AttachedPool> pool) {
  const std::lock_guard lock(mutex_);
  latest_.swap(pool);
}

std::shared_ptr<AttachedPool> SessionMemory::latest() {
  const std::lock_guard lock(mutex_);
  return latest_;
}

Address SessionMemory::allocate(Bytes bytes, StreamHandle stream) noexcept {
  const SessionThreads* session = SessionThreads::current();
  const std::shared_ptr<AttachedPool> attached = session ? session->pool : latest();
  // A GPU's session has host memory too, which is not some other model's pool's to give.
  if (attached->kind != kind_) return allocateFromSystem(bytes);
  PoolPtr asked;
  try {
    return withOpenPool([&] { return asked = attached->open(); },
                        [&](const PoolPtr& pool) {
                          return session ? allocateFrom(pool, bytes, stream, buffers_)
                                         : allocateUnwatched(pool, bytes, stream);
                        });
  } catch (const std::exception& error) {
    // A pool sleeps only while no run has memory in it, so that refusal is a run's first, and in no loop.
    const bool asleep = dynamic_cast<const WrongState*>(&error) != nullptr;
    const bool parallel = session ? session->parallel : attached->gaveParallelOptions.load();
    const bool goesOn = kind_ == BackendKind::Host && parallel && !asleep;
    Work::fail(asked, bytes, goesOn);
    return goesOn ? allocateFromSystem(bytes) : 0;
  }
}

// Counted first, so that a sleep either finds the count or has begun before the allocation.
Address SessionMemory::allocateUnwatched(const PoolPtr& pool, Bytes bytes, StreamHandle handle) {
  pool->relocator().countUnwatched(1);
  try {
    return allocateFrom(pool, bytes, handle, unwatched_);
  } catch (...) {
    pool->relocator().countUnwatched(-1);
    throw;
  }
}

Address SessionMemory::allocateFrom(const PoolPtr& pool, Bytes bytes, StreamHandle handle, BuffersByAddress& table) {
  if (kind_ == BackendKind::Host) return allocateInto(table, pool, std::max(bytes, bytes + kHostOverread), nullptr);

  if (const std::shared_ptr<Stream> stream = sessionStream(*pool, handle)) {
    if (Work* work = Work::current()) work->noteStream(pool, stream);
    const Stream::Visit visit(*stream, handle);
    return allocateInto(table, pool, bytes, stream);
  }

  // The pool may hand a stream memory that others still use, and make it wait for them. The sessions' streams are not
  // ordered behind ours, so the host waits too.
  const std::shared_ptr<Stream> stream = handOverStream(*pool);
  const Address address = allocateInto(table, pool, bytes, stream);
  try {
    const StreamHandle own = *stream->handle();
    if (!stream->device().streamIdle(own)) stream->device().synchronizeStream(own);
  } catch (...) {
    if (const std::optional<Buffer> buffer = table.remove(address)) pool->freeWithoutThrowing(buffer->block);
    throw;
  }
  return address;
}

// Null unless the stream can be told from a dead one that had the same handle.
std::shared_ptr<Stream> SessionMemory::sessionStream(const ManagedPool& pool, StreamHandle handle) {
  if (handle <= kLastDefaultHandle) return nullptr;
  const std::shared_ptr<Device> device = openDevice(pool.backend, ordinal_);
  const std::optional<std::uint64_t> id = device->streamId(handle);
  if (!id) return nullptr;
  const std::lock_guard lock(mutex_);
  if (std::shared_ptr<Stream> known = sessionStreams_[*id].lock()) return known;
  std::erase_if(sessionStreams_, [](const auto& entry) { return entry.second.expired(); });
  if (!device->ownsStream(handle)) return nullptr;
  std::shared_ptr<Stream> stream = Stream::createTransient(device);
  sessionStreams_[*id] = stream;
  return stream;
}

std::shared_ptr<Stream> SessionMemory::handOverStream(const ManagedPool& pool) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Stream> stream = handOver_.lock();
  if (!stream) handOver_ = stream = Stream::create(openDevice(pool.backend, ordinal_));
  return stream;
}

// Returns what is left to wait for, if a graph capture or an error stands in the way.
std::optional<Fence> SessionMemory::waitForDevice(const ManagedPool& pool) {
  std::unique_lock lock(mutex_);
  // It is never visited, so only a wait for the whole device reaches its tickets.
  std::shared_ptr<Stream> every = everyStream_.lock();
  if (!every) everyStream_ = every = Stream::createTransient(openDevice(pool.backend, ordinal_));
  const Ticket ticket = every->ticket();
  every->noteUnmarked(ticket);
  const auto sessionStreams = sessionStreams_;
  lock.unlock();

  every->waitForFreedWork();
  // Weights are freed when a session ends. The device is idle now, so its cache can serve the next one at no cost.
  for (const auto& entry : sessionStreams) {
    if (const std::shared_ptr<Stream> stream = entry.second.lock()) stream->waitForFreedWork();
  }
  if (every->knownReached(ticket)) return std::nullopt;
  return Fence{every, ticket};
}

std::optional<Buffer> SessionMemory::take(Address address) {
  buffers_.visit(address, [&](const Buffer& buffer) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<Stream> stream = defaultStream_.lock();
    if (!stream) defaultStream_ = stream = Stream::defaultOf(openDevice(buffer.pool->backend, ordinal_));
    buffer.pool->handOver(buffer.block, stream);
  });
  return buffers_.remove(address);
}

void SessionMemory::free(Address address) noexcept {
  try {
    std::optional<Buffer> buffer = buffers_.remove(address);
    if (!buffer) {
      buffer = unwatched_.remove(address);
      if (!buffer && kind_ == BackendKind::Host) ::operator delete(toPointer(address), kHostAlignment);
      if (!buffer) return;
      buffer->pool->relocator().countUnwatched(-1);
    }
    if (Work* work = Work::current()) work->noteFreed(buffer->block->size);
    if (kind_ == BackendKind::Cuda && !buffer->pool->streamOf(buffer->block)->transient()) {
      if (const auto fence = waitForDevice(*buffer->pool))
        buffer->pool->addUse(buffer->block, fence->stream, fence->ticket);
    }
    buffer->pool->freeWithoutThrowing(buffer->block, FreeCause::Explicit);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the block is lost, which is safe
  }
}

}  // namespace cuda_allocator::ort
