// The cuda backend: one GPU, through the Driver API on its primary context.
#pragma once

#include <atomic>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include "backend/backend.h"
#include "backend/cuda_driver.h"

namespace cuda_allocator {

// Retains the primary context at the first call that needs it, and releases it when destroyed.
class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int ordinal);
  ~CudaDevice() override;
  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;

  cu::Context context();
  cu::ContextScope enter() { return cu::ContextScope(context()); }
  // Major and minor. It creates no context.
  std::pair<int, int> computeCapability() const;
  // It names the GPU in every process, whichever devices that can see.
  std::string busId() const;
  bool hasContext() const override { return context_.load() != nullptr; }

  MemoryTraits traits() const override { return {total_, 2 * kMiB, false, false, true, !integrated_}; }
  Bytes freeBytes() override;
  Address allocateSegment(Bytes size) override;
  void freeSegment(Address address, Bytes size) override;

  void checkVirtualMemory() override;
  Bytes granularity() override;
  Address reserveRange(Bytes size, Bytes alignment) override;
  void freeRange(Address address, Bytes size) override;
  MemoryHandle createHandle(Bytes size) override;
  void releaseHandle(MemoryHandle handle, Bytes size) override;
  void map(Address address, Bytes size, MemoryHandle handle) override;
  void grantAccess(Address address, Bytes size) override;
  void unmap(Address address, Bytes size) override;

  // Whether this device's kernels can be given access to the memory of `owner`. It creates no context.
  bool canAccess(const CudaDevice& owner) const;
  // Gives them access to all of its segments, for as long as both contexts last.
  void enableAccessTo(CudaDevice& owner);
  // As grantAccess(), for the peers too.
  void grantAccess(Address address, Bytes size, const std::vector<std::shared_ptr<CudaDevice>>& peers);

  IpcHandle exportSegment(Address address);
  Address importSegment(const IpcHandle& handle);
  void closeImportedSegment(Address address);

  BackendKind kind() const override { return BackendKind::Cuda; }
  int ordinal() const override { return ordinal_; }
  DeviceReport report() override;
  std::shared_ptr<Memory> pinnedMemory() override;

  StreamHandle createStream() override;
  void destroyStream(StreamHandle stream) override;
  bool ownsStream(StreamHandle stream) override;
  std::optional<std::uint64_t> streamId(StreamHandle stream) override;
  bool capturing(StreamHandle stream) override;
  bool streamIdle(StreamHandle stream) override;
  void synchronizeStream(StreamHandle stream) override;
  void synchronizeAll() override;

  EventHandle recordEvent(StreamHandle stream) override;
  void discardEvent(EventHandle event) noexcept override;
  bool eventDone(EventHandle event) override;
  void synchronizeEvent(EventHandle event) override;
  void streamWaitEvent(StreamHandle stream, EventHandle event) override;

  void write(Address target, const void* source, Bytes size) override;
  void read(void* target, Address source, Bytes size) override;
  void queueWrite(Address target, Address pinned, Bytes size, StreamHandle stream) override;
  void queueRead(Address pinned, Address source, Bytes size, StreamHandle stream) override;
  void queueCopy(Address target, Address source, Bytes size, StreamHandle stream) override;
  void queuePeerCopy(Address target, Device& targetOwner, Address source, Device& sourceOwner, Bytes size,
                     StreamHandle stream) override;
  void queueFill(Address target, std::uint8_t value, Bytes size, StreamHandle stream) override;

  // Calls into the driver with this device's context current.
  template <class Signature, class... Arguments>
  void run(const cu::Function<Signature>& function, Arguments... arguments) {
    const cu::ContextScope scope = enter();
    cu::call(function, arguments...);
  }

 private:
  // Handles and ranges belong to no context, so they would outlive one that has failed: they go back without it.
  // A call that reports a fatal error may still have taken effect, so only the first that reports it is repeated.
  template <class Signature, class... Arguments>
  void giveBack(const cu::Function<Signature>& function, Arguments... arguments) {
    try {
      if (fatalError_ == cu::kSuccess) return run(function, arguments...);
    } catch (const BackendError& error) {
      if (!error.fatal()) throw;
      fatalError_ = error.code;
    }
    // A new thread has no context. This one may have the failed one current, as inside withContext().
    const auto withoutContext = [&] {
      const cu::RelaxedCapture relaxed;
      return cu::tryCall(function, arguments...);
    };
    // A refusal is final here, and any other kind of error would have the pool try for ever.
    if (std::async(withoutContext).get() != cu::kSuccess) cu::check(fatalError_, function.name);
  }
  // Under memory pressure WSL2 answers a step of mapping with NOT_READY, and may well accept it a moment later.
  template <class Signature, class... Arguments>
  void runMappingStep(const cu::Function<Signature>& function, Arguments... arguments) {
    for (int attempt = 1;; attempt++) {
      try {
        return run(function, arguments...);
      } catch (BackendError& error) {
        if (error.code != cu::kNotReady) throw;
        error.kind = BackendError::Kind::Busy;
        if (attempt == 3) throw;
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(attempt));
    }
  }
  cu::AllocationProperties allocationProperties() const;

  const cu::Api& api_ = cu::api();
  const int ordinal_;
  cu::DeviceId id_ = 0;
  Bytes total_ = 0;
  bool integrated_ = false;
  std::atomic<cu::Context> context_ = nullptr;
  std::atomic<cu::Result> fatalError_ = cu::kSuccess;
  std::mutex mutex_;
  std::vector<cu::Event> spareEvents_;  // creating events concurrently is slow
};

inline cu::Stream toCudaStream(StreamHandle stream) { return static_cast<cu::Stream>(toPointer(stream)); }

}  // namespace cuda_allocator
