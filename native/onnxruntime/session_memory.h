// One device's memory for ONNX Runtime, which names a stream when it allocates but not when it frees, and destroys
// streams without notice. As in its own arena, a block is taken to be used only on the stream that it was asked for.
#pragma once

#include <map>

#include "onnxruntime/attached_pool.h"
#include "runtime/buffers_by_address.h"

namespace cuda_allocator::ort {

class SessionMemory {
 public:
  SessionMemory(BackendKind kind, int ordinal) : kind_(kind), ordinal_(ordinal) {}

  // A session of ours allocates from its own pool, and any other from the one that was attached last.
  void setLatest(std::shared_ptr<AttachedPool> pool);
  std::shared_ptr<AttachedPool> latest();
  // Memory for that stream or, with none, memory that no queued work touches. A failure gives 0, and the Work is told.
  Address allocate(Bytes bytes, StreamHandle stream = kDefaultStream) noexcept;
  // A block that had no stream waits for all the device's work, as cudaFree does. An unknown address is ignored.
  void free(Address address) noexcept;
  // Takes over an output of a finished run, so that free() ignores it. It becomes a user's buffer, which outlives the
  // session, so it is not ordered on a stream of ONNX Runtime's. Nothing if the address did not come from allocate().
  std::optional<Buffer> take(Address address);
  void list(const ManagedPool& pool, std::vector<LabelledBuffer>& into) {
    buffers_.list(pool, into);
    unwatched_.list(pool, into);
  }

 private:
  Address allocateFrom(const PoolPtr& pool, Bytes bytes, StreamHandle handle, BuffersByAddress& table);
  Address allocateUnwatched(const PoolPtr& pool, Bytes bytes, StreamHandle handle);
  std::shared_ptr<Stream> sessionStream(const ManagedPool& pool, StreamHandle handle);
  std::shared_ptr<Stream> handOverStream(const ManagedPool& pool);
  std::optional<Fence> waitForDevice(const ManagedPool& pool);

  const BackendKind kind_;
  const int ordinal_;
  BuffersByAddress buffers_;
  BuffersByAddress unwatched_;  // of sessions that onnxruntime-node runs itself

  std::mutex mutex_;
  std::shared_ptr<AttachedPool> latest_;
  // Weak, so that shutdown() can release the context. The pool holds each for as long as it matters.
  std::weak_ptr<Stream> handOver_;
  std::weak_ptr<Stream> everyStream_;
  std::weak_ptr<Stream> defaultStream_;
  std::map<std::uint64_t, std::weak_ptr<Stream>> sessionStreams_;  // by the driver's id
};

}  // namespace cuda_allocator::ort
