// One device's memory for ONNX Runtime, which names no streams and never says when it has finished.
#pragma once

#include "runtime/buffers_by_address.h"

namespace cuda_allocator::ort {

class SessionMemory {
 public:
  explicit SessionMemory(const PoolPtr& pool) : kind_(pool->backend.kind), ordinal_(pool->ordinal), pool_(pool) {}

  // Later memory comes from `pool`. Throws InvalidState while another that the user chose is still open.
  void switchTo(const PoolPtr& pool);
  // Memory that no queued work touches, or 0.
  Address allocate(Bytes bytes) noexcept;
  // Waits for all the device's work, as cudaFree does. An address that did not come from allocate() is ignored.
  void free(Address address) noexcept;
  // Takes over an output of a finished run, so that free() ignores it. It becomes a user's buffer, which outlives the
  // session, so it is not ordered on a stream of ONNX Runtime's. Nothing if the address did not come from allocate().
  std::optional<Buffer> take(Address address) { return buffers_.remove(address); }
  // The pool that serves the next request.
  PoolPtr openPool();

 private:
  Address allocateFrom(const PoolPtr& pool, Bytes bytes);
  std::shared_ptr<Stream> handOverStream(const ManagedPool& pool);
  std::optional<Fence> waitForDevice(const ManagedPool& pool);

  const BackendKind kind_;
  const int ordinal_;
  BuffersByAddress buffers_;
  std::atomic<bool> waitOwed_ = false;

  std::mutex mutex_;
  PoolPtr pool_;
  bool standIn_ = false;
  // Weak, so that shutdown() can release the context. The pool holds each for as long as it matters.
  std::weak_ptr<Stream> handOver_;
  std::weak_ptr<Stream> everyStream_;
};

}  // namespace cuda_allocator::ort
