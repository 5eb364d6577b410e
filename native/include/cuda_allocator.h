/* The C API of cuda-allocator: the default pools that JavaScript sees, for other native code in the process.
 * Every function may be called from any thread. Later versions only add members, at the end of each struct.
 * Include it after node_api.h to get cuda_allocator_api_from_value. */
#ifndef CUDA_ALLOCATOR_H_
#define CUDA_ALLOCATOR_H_

#include <stddef.h>
#include <stdint.h>

#ifndef CUDA_ALLOCATOR_EXPORT
#define CUDA_ALLOCATOR_EXPORT
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define CUDA_ALLOCATOR_API_VERSION 3

/* The same type as CUstream and cudaStream_t. NULL and CU_STREAM_LEGACY are the device's default stream. */
typedef struct CUstream_st* cuda_allocator_stream;

typedef enum cuda_allocator_status {
  CUDA_ALLOCATOR_OK = 0,
  CUDA_ALLOCATOR_OUT_OF_MEMORY = 1,
  CUDA_ALLOCATOR_INVALID_ARGUMENT = 2,
  CUDA_ALLOCATOR_WRONG_BACKEND = 3,
  CUDA_ALLOCATOR_CUDA_UNAVAILABLE = 4,
  CUDA_ALLOCATOR_CUDA_ERROR = 5,
  CUDA_ALLOCATOR_FAILED = 6 /* anything else, such as no host memory */
} cuda_allocator_status;

typedef enum cuda_allocator_backend {
  CUDA_ALLOCATOR_BACKEND_CUDA = 1,
  CUDA_ALLOCATOR_BACKEND_HOST = 2
} cuda_allocator_backend;

/* Each means what its namesake in JavaScript's stats() does. */
typedef struct cuda_allocator_stats {
  uint64_t backend; /* a cuda_allocator_backend */
  uint64_t requested_bytes;
  uint64_t allocated_bytes;
  uint64_t cached_bytes;
  uint64_t pending_bytes;
  uint64_t reserved_bytes;
  uint64_t releasable_bytes;
  uint64_t peak_requested_bytes;
  uint64_t peak_allocated_bytes;
  uint64_t peak_reserved_bytes;
  uint64_t limit_bytes;
  uint64_t live_buffers;
  uint64_t allocs;
  uint64_t frees;
  uint64_t cache_hits;
  uint64_t cache_misses;
  uint64_t ooms;
} cuda_allocator_stats;

typedef struct cuda_allocator_api {
  uint32_t version;

  /* Memory for work on `stream`, aligned to 512 bytes; NULL for no bytes, and on failure. It is refused unless the
   * device's pool has this backend, and while the stream captures a graph. */
  cuda_allocator_status (*alloc)(void** pointer, size_t bytes, cuda_allocator_backend backend, int device,
                                 cuda_allocator_stream stream);
  /* Never waits: work that is already queued may go on using the memory. NULL is ignored. The stream that the memory
   * was allocated on must still be alive. */
  cuda_allocator_status (*free)(void* pointer);
  /* The same, where that stream may be gone. Other streams get the memory only after a later alloc on that stream has
   * missed the cache, or a shortage or empty_cache has waited for the device. */
  cuda_allocator_status (*free_without_stream)(void* pointer);
  /* Declares that another stream, of `device`, uses the memory. It must stay alive until the memory is freed. */
  cuda_allocator_status (*record_stream)(void* pointer, int device, cuda_allocator_stream stream);
  /* The device's default pool and graph pools together, where a peak is the sum of theirs. Pass sizeof *stats. */
  cuda_allocator_status (*stats)(int device, cuda_allocator_stats* stats, size_t size);
  /* Gives back the idle memory of every default pool, waiting for work that still uses it. `bytes` may be NULL. */
  cuda_allocator_status (*empty_cache)(uint64_t* bytes);
  /* Why this thread's latest failure happened. Good until its next one. */
  const char* (*last_error)(void);

  /* As configure({ limit }) for one device. UINT64_MAX is no limit. */
  cuda_allocator_status (*set_limit)(int device, uint64_t bytes);
  /* Of the device's default pool and graph pools. */
  cuda_allocator_status (*reset_peaks)(int device);
  /* The size that was asked for. */
  cuda_allocator_status (*size_of)(void* pointer, size_t* bytes);
  /* Call it before kernels on `peer` touch the memory of `device`, and then enable peer access as usual.
   * It fails if that would not be enough. */
  cuda_allocator_status (*allow_peer)(int device, int peer);

  /* GPU memory for graphs. What is freed in a graph pool serves only that pool, and stays in place until its release.
   */
  cuda_allocator_status (*create_graph_pool)(uint64_t* pool, int device);
  /* As alloc. free and record_stream take the pointer. */
  cuda_allocator_status (*graph_alloc)(void** pointer, size_t bytes, uint64_t pool, cuda_allocator_stream stream);
  /* Call it once no graph of the pool will be launched again. It waits for the device and its peers, and gives back
   * the idle memory. Live memory stays valid. What is freed later, or cannot go now because of a capture or an error,
   * goes back at the next empty_cache, shortage, begin_capture, end_capture or release. */
  cuda_allocator_status (*release_graph_pool)(uint64_t pool);
  /* Call these just before a capture begins on `stream` and just after it ends, and keep that stream alive meanwhile.
   * In between, no function here waits for the device, and empty_cache does nothing. */
  cuda_allocator_status (*begin_capture)(int device, cuda_allocator_stream stream);
  cuda_allocator_status (*end_capture)(int device, cuda_allocator_stream stream);
} cuda_allocator_api;

/* The binary exports this, for dlsym or GetProcAddress. Pass CUDA_ALLOCATOR_API_VERSION. It gives NULL if the installed
 * package lacks that version of the table. The table is never freed. */
CUDA_ALLOCATOR_EXPORT const cuda_allocator_api* cuda_allocator_get_api(uint32_t version);

/* NAPI_AUTO_LENGTH shows that Node-API is declared. NAPI_VERSION does not: builds set it for all their files. */
#if defined(NAPI_AUTO_LENGTH) && defined(NAPI_VERSION) && NAPI_VERSION >= 8
#define CUDA_ALLOCATOR_TYPE_TAG {0x8c1f5a2e7b3d4096u, 0x3b9d6e04f7a15c82u}

/* The table behind require('cuda-allocator/addon').api(). NULL for any other value, or if the package is too old. */
static inline const cuda_allocator_api* cuda_allocator_api_from_value(napi_env env, napi_value value) {
  const napi_type_tag tag = CUDA_ALLOCATOR_TYPE_TAG;
  const cuda_allocator_api* api = NULL; /* NOLINT(modernize-use-nullptr) */
  bool ours = false;
  if (napi_get_value_external(env, value, (void**)&api) == napi_ok) napi_check_object_type_tag(env, value, &tag, &ours);
  return ours && api->version >= CUDA_ALLOCATOR_API_VERSION ? api : NULL; /* NOLINT(modernize-use-nullptr) */
}
#endif

#ifdef __cplusplus
}
#endif

#endif
