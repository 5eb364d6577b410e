// Registers a pool with the ONNX Runtime that the process has loaded.
#pragma once

#include "onnxruntime/ort_api.h"
#include "onnxruntime/session_memory.h"

namespace cuda_allocator::ort {

// `library` is the loaded library, or one that links to it. Throws InvalidState if another open pool serves that
// device.
void attach(const std::string& library, const PoolPtr& pool, bool oneThread);

// What attach() has set up for one device. It lasts as long as the process.
struct Attached {
  const Entry* table;
  const MemoryInfo* info;
  SessionMemory* memory;
};

// The attached pools that a session on this device may allocate from. Every session has host memory too.
std::vector<PoolPtr> poolsOfSession(BackendKind kind, int ordinal);

// Throws InvalidState if attach() was never given such a pool.
Attached attached(const std::string& library, BackendKind kind, int ordinal);

}  // namespace cuda_allocator::ort
