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
#include "runtime/named_streams.h"
#include "runtime/pool_registry.h"

namespace cuda_allocator {
namespace {

using Status = cuda_allocator_status;

struct Refusal : std::runtime_error {
  Refusal(Status status, const std::string& message) : std::runtime_error(message), status(status) {}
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
  } catch (const Refusal& error) {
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

BuffersByAddress& buffers() {
  static BuffersByAddress& all =
      *new BuffersByAddress();  // never destroyed: libraries free from their own exit handlers
  return all;
}

cuda_allocator_backend backendOf(const ManagedPool& pool) {
  return pool.backend.kind == BackendKind::Cuda ? CUDA_ALLOCATOR_BACKEND_CUDA : CUDA_ALLOCATOR_BACKEND_HOST;
}

void checkBackend(const ManagedPool& pool, cuda_allocator_backend wanted) {
  if (wanted != CUDA_ALLOCATOR_BACKEND_CUDA && wanted != CUDA_ALLOCATOR_BACKEND_HOST)
    throw std::out_of_range("Expected backend to be a cuda_allocator_backend");
  if (wanted == backendOf(pool)) return;
  const std::string& reason = pool.backend.fallbackReason;
  throw Refusal(CUDA_ALLOCATOR_WRONG_BACKEND, std::string("The pool has ") +
                                                  (wanted == CUDA_ALLOCATOR_BACKEND_HOST ? "GPU" : "host") + " memory" +
                                                  (reason.empty() ? "" : ", as " + reason));
}

std::shared_ptr<Stream> streamOn(const ChosenBackend& backend, int device, cuda_allocator_stream stream) {
  return streamNamed(openDevice(backend, device), reinterpret_cast<StreamHandle>(stream));
}

[[noreturn]] void unknownPointer() { throw std::out_of_range("Expected a pointer from alloc that has not been freed"); }

Address allocateFrom(const PoolPtr& pool, Bytes bytes, cuda_allocator_stream stream) {
  try {
    return buffers().allocate(pool, bytes, stream ? streamOn(pool->backend, pool->ordinal, stream) : nullptr, "");
  } catch (const OutOfMemory&) {
    const Counters count = pool->counters();
    throw Refusal(CUDA_ALLOCATOR_OUT_OF_MEMORY, "Out of memory on device " + std::to_string(pool->ordinal) +
                                                    ": asked for " + std::to_string(bytes) + " bytes, with " +
                                                    std::to_string(count.allocatedBytes) +
                                                    " allocated and a limit of " + std::to_string(count.limitBytes));
  }
}

Status alloc(void** pointer, size_t bytes, cuda_allocator_backend backend, int device, cuda_allocator_stream stream) {
  return reporting([&] {
    if (!pointer) throw std::out_of_range("Expected somewhere to put the pointer, received NULL");
    *pointer = nullptr;
    *pointer = withOpenPool([&] { return PoolRegistry::instance().defaultPool(device); },
                            [&](const PoolPtr& pool) {
                              checkBackend(*pool, backend);
                              return toPointer(allocateFrom(pool, bytes, stream));
                            });
  });
}

Status free(void* pointer) {
  return reporting([&] {
    if (!pointer) return;
    const std::optional<Buffer> buffer = buffers().remove(reinterpret_cast<Address>(pointer));
    if (!buffer) unknownPointer();
    buffer->pool->freeWithoutThrowing(buffer->block, FreeCause::Explicit);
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
    if (!target) throw std::out_of_range("Expected somewhere to put the stats, received NULL");
    const PoolPtr pool = PoolRegistry::instance().defaultPool(device);
    const Stats now = pool->stats();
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
    const Bytes released = PoolRegistry::instance().emptyCache();
    if (bytes) *bytes = released;
  });
}

constexpr cuda_allocator_api kApi{CUDA_ALLOCATOR_API_VERSION,
                                  alloc,
                                  free,
                                  recordStream,
                                  stats,
                                  emptyCache,
                                  []() -> const char* { return lastError; }};

// PyTorch's interface has no way to return a reason.
void complainUnlessOk(Status status) {
  if (status != CUDA_ALLOCATOR_OK) std::fprintf(stderr, "cuda-allocator: %s\n", lastError);
}

}  // namespace
}  // namespace cuda_allocator

using cuda_allocator::complainUnlessOk;
using cuda_allocator::kApi;

const cuda_allocator_api* cuda_allocator_get_api(uint32_t version) {
  return version <= CUDA_ALLOCATOR_API_VERSION ? &kApi : nullptr;
}

void* cuda_allocator_torch_alloc(size_t bytes, int device, cuda_allocator_stream stream) {
  void* pointer = nullptr;
  complainUnlessOk(kApi.alloc(&pointer, bytes, CUDA_ALLOCATOR_BACKEND_CUDA, device, stream));
  return pointer;
}

void cuda_allocator_torch_free(void* pointer, size_t /*bytes*/, int /*device*/, cuda_allocator_stream /*stream*/) {
  complainUnlessOk(kApi.free(pointer));
}
