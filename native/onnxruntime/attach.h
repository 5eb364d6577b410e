// Registers a pool with the ONNX Runtime that the process has loaded.
#pragma once

#include "onnxruntime/ort_api.h"
#include "onnxruntime/session_memory.h"

namespace cuda_allocator::ort {

// `library` is the loaded library, or one that links to it. `oneThread` says whether the options that attach() returns
// keep a session on one thread.
void attach(const std::string& library, const PoolPtr& pool, bool oneThread);

// What attach() has set up for one pool. But for `pool`, it lasts as long as the process.
struct Attached {
  const Entry* table;
  const MemoryInfo* info;
  SessionMemory* memory;
  std::shared_ptr<AttachedPool> pool;
};

// With no `id`, for the pool that was attached last. Throws InvalidState if attach() was never given such a pool, and
// PoolClosed if it was an Allocator that has closed.
Attached attached(const std::string& library, BackendKind kind, int ordinal, std::optional<std::uint32_t> id);

// What the sessions of every thread hold in a pool. Outputs that stayed on the device are their callers' buffers.
std::vector<LabelledBuffer> sessionBuffersIn(const ManagedPool& pool);

}  // namespace cuda_allocator::ort
