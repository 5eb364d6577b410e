// The one seam between the allocator and whatever supplies memory, streams and events.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace cuda_allocator {

using Bytes = std::uint64_t;
using Address = std::uint64_t;
using MemoryHandle = std::uint64_t;
using StreamHandle = std::uintptr_t;
using EventHandle = std::uintptr_t;
using IpcHandle = std::array<std::uint8_t, 64>;

inline constexpr Bytes kKiB = 1024;
inline constexpr Bytes kMiB = 1024 * kKiB;
inline constexpr StreamHandle kDefaultStream = 0;

constexpr Bytes roundUp(Bytes size, Bytes multiple) { return (size + multiple - 1) / multiple * multiple; }
constexpr Bytes roundDown(Bytes size, Bytes multiple) { return size / multiple * multiple; }
constexpr Bytes minusOrZero(Bytes from, Bytes amount) { return from > amount ? from - amount : 0; }
inline void* toPointer(Address address) { return reinterpret_cast<void*>(address); }

// A call that the backend refused. Unless it is fatal, the call had no effect.
class BackendError : public std::runtime_error {
 public:
  enum class Kind : std::uint8_t {
    OutOfMemory,
    Busy,   // a shortage that may pass by itself
    Fatal,  // no work runs on the device any more
    Other,
  };
  BackendError(Kind kind, int code, const char* name, const std::string& message)
      : std::runtime_error(message), kind(kind), code(code), name(name) {}

  bool fatal() const { return kind == Kind::Fatal; }
  bool outOfMemory() const { return kind == Kind::OutOfMemory || kind == Kind::Busy; }

  Kind kind;
  int code;
  const char* name;
};

// What the driver would answer, for a call that is not made because it would also ruin the capture.
inline BackendError captureError() {
  return {BackendError::Kind::Other, 900, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
          "the stream cannot be waited on while a graph is being captured"};
}

// For a call that no longer matters once the device runs no work.
template <class Call>
void ignoringFatal(Call call) {
  try {
    call();
  } catch (const BackendError& error) {
    if (!error.fatal()) throw;
  }
}

struct MemoryTraits {
  Bytes total;
  Bytes segmentMultiple;
  bool lazy;                     // untouched memory costs nothing, so a limit may exceed `total`
  bool synchronous;              // no work is ever queued, so giving memory back never waits
  bool handlesKeepBytes = true;  // if not, each address of a handle has bytes of its own, until it is unmapped
  bool knowsFreeBytes = true;    // an integrated GPU counts the file cache as used, and grants far more than it reports
};

class Device;
using Devices = std::vector<std::shared_ptr<Device>>;

// A source of segments. It may also offer virtual memory. Every call is thread-safe.
class Memory {
 public:
  virtual ~Memory() = default;

  virtual MemoryTraits traits() const = 0;
  virtual Bytes freeBytes() = 0;
  virtual Address allocateSegment(Bytes size) = 0;
  virtual void freeSegment(Address address, Bytes size) = 0;

  // Throws the reason where virtual memory is known not to work. Creates no context.
  virtual void checkVirtualMemory() { unsupported(); }
  virtual Bytes granularity() { unsupported(); }
  virtual Address reserveRange(Bytes /*size*/, Bytes /*alignment*/) { unsupported(); }
  virtual void freeRange(Address /*address*/, Bytes /*size*/) { unsupported(); }
  virtual MemoryHandle createHandle(Bytes /*size*/) { unsupported(); }
  virtual void releaseHandle(MemoryHandle /*handle*/, Bytes /*size*/) { unsupported(); }
  virtual void map(Address /*address*/, Bytes /*size*/, MemoryHandle /*handle*/) { unsupported(); }
  virtual void grantAccess(Address /*address*/, Bytes /*size*/) { unsupported(); }
  virtual void unmap(Address /*address*/, Bytes /*size*/) { unsupported(); }
  // Only where handles keep no bytes: those at this address are no longer needed.
  virtual void discard(Address /*address*/, Bytes /*size*/) noexcept {}

  // The other devices whose kernels may touch this memory.
  virtual Devices peers() const { return {}; }

 private:
  [[noreturn]] static void unsupported() {
    throw BackendError(BackendError::Kind::Other, 801, "CUDA_ERROR_NOT_SUPPORTED",
                       "this memory comes only in segments");
  }
};

enum class BackendKind : std::uint8_t { Cuda, Host };

struct DeviceReport {
  std::string name;
  Bytes totalBytes = 0;
  std::optional<Bytes> freeBytes;
  std::optional<unsigned> utilization;
  std::optional<Bytes> processBytes;
};

// Memory that work can be queued on.
class Device : public Memory, public std::enable_shared_from_this<Device> {
 public:
  virtual BackendKind kind() const = 0;
  virtual int ordinal() const = 0;
  virtual bool hasContext() const = 0;
  virtual DeviceReport report() = 0;  // creates no context
  virtual std::shared_ptr<Memory> pinnedMemory() = 0;

  virtual StreamHandle createStream() = 0;
  virtual void destroyStream(StreamHandle stream) = 0;
  virtual bool ownsStream(StreamHandle stream) = 0;
  // Unlike a handle, it is never given to a second stream. Nothing where the driver cannot tell, or during a capture.
  virtual std::optional<std::uint64_t> streamId(StreamHandle /*stream*/) { return std::nullopt; }
  // True while touching the stream would become part of a graph capture, or ruin one.
  virtual bool capturing(StreamHandle stream) = 0;
  virtual bool streamIdle(StreamHandle stream) = 0;
  virtual void synchronizeStream(StreamHandle stream) = 0;
  virtual void synchronizeAll() = 0;

  virtual EventHandle recordEvent(StreamHandle stream) = 0;
  virtual void discardEvent(EventHandle event) noexcept = 0;
  virtual bool eventDone(EventHandle event) = 0;
  virtual void synchronizeEvent(EventHandle event) = 0;
  virtual void streamWaitEvent(StreamHandle stream, EventHandle event) = 0;

  // Ordinary host memory, on the default stream. Both return when the copy is done.
  virtual void write(Address target, const void* source, Bytes size) = 0;
  virtual void read(void* target, Address source, Bytes size) = 0;
  // These only queue the work. The host end must be pinned.
  virtual void queueWrite(Address target, Address pinned, Bytes size, StreamHandle stream) = 0;
  virtual void queueRead(Address pinned, Address source, Bytes size, StreamHandle stream) = 0;
  virtual void queueCopy(Address target, Address source, Bytes size, StreamHandle stream) = 0;
  // Between any two devices of one backend, peers or not. The stream is this device's.
  virtual void queuePeerCopy(Address target, Device& /*targetOwner*/, Address source, Device& /*sourceOwner*/,
                             Bytes size, StreamHandle stream) {
    queueCopy(target, source, size, stream);
  }
  virtual void queueFill(Address target, std::uint8_t value, Bytes size, StreamHandle stream) = 0;
  // For bytes of this device's own memory that may never be used.
  virtual void queueZeros(Address target, Bytes size, StreamHandle stream) { queueFill(target, 0, size, stream); }
};

}  // namespace cuda_allocator
