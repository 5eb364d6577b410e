#include "onnxruntime/session_memory.h"

#include "runtime/errors.h"
#include "runtime/pool_registry.h"

namespace cuda_allocator::ort {
namespace {

constexpr std::string_view kLabel = "onnxruntime";
// Some of ONNX Runtime's Arm kernels read up to 30 bytes past a tensor, which could be the end of a mapping.
constexpr Bytes kHostOverread = 32;

// Keeps sessions running once their pool has closed. Nobody could empty its cache, so it has none.
PoolPtr standInFor(ManagedPool& closed) {
  const BackendChoice backend = closed.backend.kind == BackendKind::Cuda ? BackendChoice::Cuda : BackendChoice::Host;
  PoolPtr pool = createPrivatePool({.backend = backend}, closed.ordinal);
  Settings settings = closed.settings();
  settings.maxCached = 0;
  pool->configure(settings);
  return pool;
}

}  // namespace

void SessionMemory::switchTo(const PoolPtr& pool) {
  const std::lock_guard lock(mutex_);
  if (pool != pool_ && !standIn_ && !pool_->closed()) {
    const bool shared = pool_->role == ManagedPool::Role::Default;
    throw InvalidState(std::string("ONNX Runtime takes one pool for each device, and already has ") +
                       (shared ? "the default one. Release its sessions and call shutdown() first."
                               : "an Allocator. Pass that one, or close it first."));
  }
  if (standIn_) pool_->close();
  pool_ = pool;
  standIn_ = false;
}

PoolPtr SessionMemory::openPool() {
  const std::lock_guard lock(mutex_);
  if (!pool_->closed()) return pool_;
  // A default pool starts afresh after shutdown(), but perhaps with the other kind of memory.
  PoolPtr next = pool_->role == ManagedPool::Role::Default ? PoolRegistry::instance().defaultPool(ordinal_) : nullptr;
  const bool follows = next && next->backend.kind == kind_;
  pool_ = follows ? std::move(next) : standInFor(*pool_);
  standIn_ = !follows;
  return pool_;
}

Address SessionMemory::allocate(Bytes bytes) noexcept {
  try {
    return withOpenPool([&] { return openPool(); }, [&](const PoolPtr& pool) { return allocateFrom(pool, bytes); });
  } catch (const std::exception&) {
    return 0;
  }
}

Address SessionMemory::allocateFrom(const PoolPtr& pool, Bytes bytes) {
  if (kind_ == BackendKind::Host)
    return buffers_.allocate(pool, std::max(bytes, bytes + kHostOverread), nullptr, kLabel);

  if (waitOwed_.exchange(false)) waitForDevice(*pool);
  // The pool may hand a stream memory that others still use, and make it wait for them. The sessions' streams are not
  // ordered behind ours, so the host waits too.
  const std::shared_ptr<Stream> stream = handOverStream(*pool);
  const Address address = buffers_.allocate(pool, bytes, stream, kLabel);
  try {
    stream->device().synchronizeStream(*stream->handle());
  } catch (...) {
    if (const std::optional<Buffer> buffer = buffers_.remove(address)) pool->freeWithoutThrowing(buffer->block);
    throw;
  }
  return address;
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
  // A foreign stream without a handle can't be marked, so only a wait for the whole device reaches its tickets.
  std::shared_ptr<Stream> every = everyStream_.lock();
  if (!every)
    everyStream_ = every =
        std::make_shared<Stream>(openDevice(pool.backend, ordinal_), Stream::Origin::Foreign, nullptr);
  lock.unlock();

  const Ticket ticket = every->ticket();
  try {
    every->waitForDevice(ticket, false);
  } catch (const BackendError&) {  // NOLINT(bugprone-empty-catch): the ticket stays unreached
  }
  if (every->knownReached(ticket)) return std::nullopt;
  waitOwed_ = true;
  return Fence{every, ticket};
}

void SessionMemory::free(Address address) noexcept {
  try {
    const std::optional<Buffer> buffer = buffers_.remove(address);
    if (!buffer) return;
    if (kind_ == BackendKind::Cuda) {
      if (const auto fence = waitForDevice(*buffer->pool))
        buffer->pool->addUse(buffer->block, fence->stream, fence->ticket);
    }
    buffer->pool->freeWithoutThrowing(buffer->block, FreeCause::Explicit);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the block is lost, which is safe
  }
}

}  // namespace cuda_allocator::ort
