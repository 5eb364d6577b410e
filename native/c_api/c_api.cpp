// The functions of include/cuda_allocator.h. No exception leaves them.
#ifdef _WIN32
#define CUDA_ALLOCATOR_EXPORT __declspec(dllexport)
#else
#define CUDA_ALLOCATOR_EXPORT __attribute__((visibility("default")))
#endif

#include <cstdio>
#include <cstring>

#include "include/cuda_allocator.h"
#include "runtime/buffers_by_address.h"
#include "runtime/errors.h"
#include "runtime/graph_pools.h"
#include "runtime/named_streams.h"
#include "runtime/pool_registry.h"

namespace cuda_allocator {
namespace {

using Status = cuda_allocator_status;

struct Failure : std::runtime_error {
  Failure(Status status, const std::string& message) : std::runtime_error(message), status(status) {}
  Status status;
};

// An array, as a string's destructor would have to run at the exit of threads that are not ours.
thread_local char lastError[512] = "";

Status failWith(Status status, const std::exception& error) {
  std::snprintf(lastError, sizeof lastError, "%s", error.what());
  return status;
}

template <class Action>
Status reporting(Action action) noexcept {
  try {
    action();
    return CUDA_ALLOCATOR_OK;
  } catch (const Failure& error) {
    return failWith(error.status, error);
  } catch (const BackendError& error) {
    return failWith(CUDA_ALLOCATOR_CUDA_ERROR, error);
  } catch (const CudaUnavailable& error) {
    return failWith(CUDA_ALLOCATOR_CUDA_UNAVAILABLE, error);
  } catch (const std::out_of_range& error) {
    return failWith(CUDA_ALLOCATOR_INVALID_ARGUMENT, error);
  } catch (const std::exception& error) {
    return failWith(CUDA_ALLOCATOR_FAILED, error);
  }
}

// Never destroyed: libraries free from their own exit handlers.
template <class Table>
Table& the() {
  static Table& table = *new Table();
  return table;
}

// As PyTorch's tensors are, which texture objects need.
constexpr Bytes kPointerAlignment = 512;

struct AlignedBuffers : BuffersByAddress {
  AlignedBuffers() : BuffersByAddress(kPointerAlignment) {}
};

BuffersByAddress& buffers() { return the<AlignedBuffers>(); }
GraphPools& graphPools() { return the<GraphPools>(); }
Captures& captures() { return Captures::instance(); }
PoolPtr defaultPool(int device) { return PoolRegistry::instance().defaultPool(device); }

template <class Value>
Value& output(Value* target, const char* what) {
  if (!target) throw std::out_of_range(std::string("Expected somewhere to put the ") + what + ", received NULL");
  return *target;
}

cuda_allocator_backend backendOf(const ManagedPool& pool) {
  return pool.backend.kind == BackendKind::Cuda ? CUDA_ALLOCATOR_BACKEND_CUDA : CUDA_ALLOCATOR_BACKEND_HOST;
}

void checkBackend(const ManagedPool& pool, cuda_allocator_backend wanted) {
  if (wanted != CUDA_ALLOCATOR_BACKEND_CUDA && wanted != CUDA_ALLOCATOR_BACKEND_HOST)
    throw std::out_of_range("Expected backend to be a cuda_allocator_backend");
  if (wanted == backendOf(pool)) return;
  const std::string& reason = pool.backend.fallbackReason;
  throw Failure(CUDA_ALLOCATOR_WRONG_BACKEND, std::string("The pool has ") +
                                                  (wanted == CUDA_ALLOCATOR_BACKEND_HOST ? "GPU" : "host") + " memory" +
                                                  (reason.empty() ? "" : ", as " + reason));
}

std::shared_ptr<Stream> streamOn(const ChosenBackend& backend, int device, cuda_allocator_stream stream) {
  std::shared_ptr<Stream> named = streamNamed(openDevice(backend, device), reinterpret_cast<StreamHandle>(stream));
  captures().noteMayHaveJoined(named);
  return named;
}

[[noreturn]] void unknownPointer() { throw std::out_of_range("Expected a pointer from alloc that has not been freed"); }

// Returns false if there was none.
bool giveBackGraphMemory() {
  if (!graphPools().anyToGiveBack()) return false;
  captures().whenNoneAnnounced([] { graphPools().giveBack(); });
  return true;
}

// Released graph pools, and memory that was freed without its stream, come back only after a wait for the device.
// Returns false if there is neither.
bool giveBackWhatWaits(ManagedPool& shared) {
  const bool fromGraphs = giveBackGraphMemory();
  if (shared.counters().pendingBytes == 0) return fromGraphs;
  captures().whenNoneAnnounced([&] { shared.emptyCache(); });
  return true;
}

// Whole multiples keep each other aligned, so a second try is needed only beside JavaScript's buffers.
Block* allocateAligned(ManagedPool& pool, ManagedPool& shared, Bytes bytes, const std::shared_ptr<Stream>& stream) {
  const Bytes size = roundUp(std::min(bytes, kLargestSize), kPointerAlignment);
  const auto allocate = [&](Bytes length) {
    return &pool == &shared ? pool.allocate(length, stream) : graphPools().allocate(pool, shared, length, stream);
  };
  Block* block = allocate(size);
  if (block->address % kPointerAlignment != 0) {
    pool.freeWithoutThrowing(block, FreeCause::Explicit);
    block = allocate(size + kPointerAlignment - kAlignment);
  }
  pool.shorten(block, bytes);
  return block;
}

// `pool` is the device's default pool, `shared`, or one of its graph pools.
Address allocateFrom(const PoolPtr& pool, ManagedPool& shared, Bytes bytes, cuda_allocator_stream handle) {
  const std::shared_ptr<Stream> stream = handle ? streamOn(pool->backend, pool->ordinal, handle) : nullptr;
  try {
    return buffers().allocate(pool, bytes, stream, "", [&] {
      try {
        return allocateAligned(*pool, shared, bytes, stream);
      } catch (const OutOfMemory&) {
        if (!giveBackWhatWaits(shared)) throw;
        return allocateAligned(*pool, shared, bytes, stream);
      }
    });
  } catch (const OutOfMemory&) {
    const Counters count = shared.counters();
    Counters graphs;
    graphPools().addCounters(pool->ordinal, graphs);
    const std::string inGraphs =
        graphs.reservedBytes > 0 ? ", " + std::to_string(graphs.reservedBytes) + " in graph pools" : "";
    throw Failure(CUDA_ALLOCATOR_OUT_OF_MEMORY, "Out of memory on device " + std::to_string(pool->ordinal) +
                                                    ": asked for " + std::to_string(bytes) + " bytes, with " +
                                                    std::to_string(count.allocatedBytes) + " allocated" + inGraphs +
                                                    " and a limit of " + std::to_string(count.limitBytes));
  }
}

Status alloc(void** pointer, size_t bytes, cuda_allocator_backend backend, int device, cuda_allocator_stream stream) {
  return reporting([&] {
    output(pointer, "pointer") = nullptr;
    *pointer = withOpenPool([&] { return defaultPool(device); },
                            [&](const PoolPtr& pool) {
                              checkBackend(*pool, backend);
                              return toPointer(allocateFrom(pool, *pool, bytes, stream));
                            });
  });
}

void noteStreamsOf(const Buffer& buffer, FreeCause cause) {
  if (cause == FreeCause::Explicit) captures().noteMayHaveJoined(buffer.pool->streamOf(buffer.block));
  if (!buffer.block->uses) return;
  for (const Fence& use : buffer.block->uses->fences) captures().noteMayHaveJoined(use.stream);
}

template <FreeCause cause>
Status free(void* pointer) {
  return reporting([&] {
    if (!pointer) return;
    const std::optional<Buffer> buffer = buffers().remove(reinterpret_cast<Address>(pointer));
    if (!buffer) unknownPointer();
    if (captures().anyAnnounced()) noteStreamsOf(*buffer, cause);
    if (buffer->pool->role == ManagedPool::Role::Private) return graphPools().free(*buffer, cause);
    buffer->pool->freeWithoutThrowing(buffer->block, cause);
  });
}

Status recordStream(void* pointer, int device, cuda_allocator_stream stream) {
  return reporting([&] {
    const auto record = [&](const Buffer& buffer) {
      buffer.pool->addUse(buffer.block, streamOn(buffer.pool->backend, device, stream));
    };
    if (pointer && !buffers().visit(reinterpret_cast<Address>(pointer), record)) unknownPointer();
  });
}

Status stats(int device, cuda_allocator_stats* target, size_t size) {
  return reporting([&] {
    output(target, "stats");
    const PoolPtr pool = defaultPool(device);
    Counters now = pool->counters();
    graphPools().addCounters(device, now);
    const cuda_allocator_stats all{.backend = static_cast<std::uint64_t>(backendOf(*pool)),
                                   .requested_bytes = now.requestedBytes,
                                   .allocated_bytes = now.allocatedBytes,
                                   .cached_bytes = now.cachedBytes,
                                   .pending_bytes = now.pendingBytes,
                                   .reserved_bytes = now.reservedBytes,
                                   .releasable_bytes = now.releasableBytes,
                                   .peak_requested_bytes = now.peakRequestedBytes,
                                   .peak_allocated_bytes = now.peakAllocatedBytes,
                                   .peak_reserved_bytes = now.peakReservedBytes,
                                   .limit_bytes = now.limitBytes,
                                   .live_buffers = now.liveBuffers,
                                   .allocs = now.allocs,
                                   .frees = now.frees,
                                   .cache_hits = now.cacheHits,
                                   .cache_misses = now.cacheMisses,
                                   .ooms = now.ooms};
    std::memcpy(target, &all, std::min(size, sizeof all));
  });
}

Status emptyCache(std::uint64_t* bytes) {
  return reporting([&] {
    Bytes released = 0;
    captures().whenNoneAnnounced([&] { released = graphPools().giveBack() + PoolRegistry::instance().emptyCache(); });
    if (bytes) *bytes = released;
  });
}

Status setLimit(int device, std::uint64_t bytes) {
  return reporting([&] {
    Options changes;
    changes.limit = Limit{.bytes = bytes};
    PoolRegistry::instance().configure(changes, device);
  });
}

Status resetPeaks(int device) {
  return reporting([&] {
    defaultPool(device)->resetPeaks();
    graphPools().resetPeaks(device);
  });
}

Status sizeOf(void* pointer, size_t* bytes) {
  return reporting([&] {
    output(bytes, "size") = 0;
    const auto read = [&](const Buffer& buffer) { *bytes = buffer.block->requested(); };
    if (pointer && !buffers().visit(reinterpret_cast<Address>(pointer), read)) unknownPointer();
  });
}

// Enabling peer access opens segments to the peer, but not mapped handles: those take the peers option.
Status allowPeer(int device, int peer) {
  return reporting([&] {
    const PoolPtr pool = defaultPool(device);
    openDevice(pool->backend, peer);
    const Peers peers = pool->options.peers.value_or(Peers{});
    if (peer == device || peers.all || peers.devices.contains(peer) || !pool->stats().virtualMemory) return;
    throw InvalidState("Kernels on device " + std::to_string(peer) + " cannot reach the memory of device " +
                       std::to_string(device) + ". Set the peers option before the first allocation.");
  });
}

Status createGraphPool(std::uint64_t* id, int device) {
  return reporting([&] {
    output(id, "pool") = 0;
    const PoolPtr shared = defaultPool(device);
    checkBackend(*shared, CUDA_ALLOCATOR_BACKEND_CUDA);
    *id = graphPools().create(*shared);
  });
}

Status graphAlloc(void** pointer, size_t bytes, std::uint64_t id, cuda_allocator_stream stream) {
  return reporting([&] {
    output(pointer, "pointer") = nullptr;
    const PoolPtr pool = graphPools().find(id);
    *pointer = toPointer(allocateFrom(pool, *defaultPool(pool->ordinal), bytes, stream));
  });
}

Status releaseGraphPool(std::uint64_t id) {
  return reporting([&] {
    graphPools().release(id);
    giveBackGraphMemory();
  });
}

Status beginCapture(int device, cuda_allocator_stream stream) {
  return reporting([&] {
    const std::shared_ptr<Stream> named = streamOn(defaultPool(device)->backend, device, stream);
    giveBackGraphMemory();  // a shortage during the capture could not
    captures().announce(named);
  });
}

Status endCapture(int device, cuda_allocator_stream stream) {
  return reporting([&] {
    captures().announceEnd(*streamOn(defaultPool(device)->backend, device, stream));
    giveBackGraphMemory();
  });
}

constexpr cuda_allocator_api kApi{.version = CUDA_ALLOCATOR_API_VERSION,
                                  .alloc = alloc,
                                  .free = free<FreeCause::Explicit>,
                                  .free_without_stream = free<FreeCause::Unvouched>,
                                  .record_stream = recordStream,
                                  .stats = stats,
                                  .empty_cache = emptyCache,
                                  .last_error = []() -> const char* { return lastError; },
                                  .set_limit = setLimit,
                                  .reset_peaks = resetPeaks,
                                  .size_of = sizeOf,
                                  .allow_peer = allowPeer,
                                  .create_graph_pool = createGraphPool,
                                  .graph_alloc = graphAlloc,
                                  .release_graph_pool = releaseGraphPool,
                                  .begin_capture = beginCapture,
                                  .end_capture = endCapture};

}  // namespace
}  // namespace cuda_allocator

const cuda_allocator_api* cuda_allocator_get_api(uint32_t version) {
  constexpr uint32_t kFirstWithThisLayout = 3;
  return version >= kFirstWithThisLayout && version <= CUDA_ALLOCATOR_API_VERSION ? &cuda_allocator::kApi : nullptr;
}
