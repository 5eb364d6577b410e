// A stream and its timeline: which of the work queued on it is known to be finished.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "core/streams/captures.h"
#include "core/support/spin_lock.h"

namespace cuda_allocator {

// A point on one stream's timeline. Taking one is free; an event stands behind it only once the stream is marked.
using Ticket = std::uint64_t;

class Stream {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kDormantAfter{100};

  enum class Origin : std::uint8_t {
    Default,
    Own,
    // Another library's, which may destroy it. It is touched only inside a call in which the user names it.
    Foreign,
    // A foreign stream that may be dead even when its buffers are freed. It has a handle only during a Visit. At other
    // times, whoever needs its memory waits for the whole device.
    Transient,
  };

  // Lends a transient stream its handle, for the length of a call that shows it to be alive.
  class Visit {
   public:
    Visit(Stream& stream, StreamHandle handle);
    ~Visit();
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;

   private:
    Stream& stream_;
  };

  // Keeps a stream open while work is queued on it, so that the stream's last mark covers that work.
  // close() waits for it, so never hold one across a wait for the GPU.
  class Open {
   public:
    explicit Open(Stream& stream);
    ~Open();
    Open(const Open&) = delete;
    Open& operator=(const Open&) = delete;

    // False if the stream was closed already.
    explicit operator bool() const { return handle_.has_value(); }
    StreamHandle handle() const { return *handle_; }

   private:
    Stream& stream_;
    std::optional<StreamHandle> handle_;
  };

  static std::shared_ptr<Stream> defaultOf(const std::shared_ptr<Device>& device);
  static std::shared_ptr<Stream> create(const std::shared_ptr<Device>& device);
  static std::shared_ptr<Stream> borrow(const std::shared_ptr<Device>& device, StreamHandle handle);
  static std::shared_ptr<Stream> createTransient(const std::shared_ptr<Device>& device);
  Stream(std::shared_ptr<Device> device, Origin origin, std::shared_ptr<const StreamHandle> handle);
  ~Stream() { Captures::instance().noteLook(*this, false); }
  // Every stream of the device that this package created.
  static std::vector<std::shared_ptr<Stream>> ownOn(const Device& device);

  Device& device() const { return *device_; }
  bool isDefault() const { return origin_ == Origin::Default; }
  bool foreign() const { return origin_ == Origin::Foreign || transient(); }
  bool transient() const { return origin_ == Origin::Transient; }
  bool closed() const { return closed_.load(std::memory_order_acquire); }
  // For showing, as the stream may close at any time. Nothing once it has.
  std::optional<StreamHandle> handle();

  // Covers all the work queued so far.
  Ticket ticket() const { return issued_.load() + 1; }
  // Puts an event behind the tickets taken so far. During a capture, or on an error, they wait for a later mark.
  void mark() noexcept;
  // Marks a foreign stream, known to be alive now, if memory was dropped on it since its last mark.
  void catchUp() noexcept;
  // Other code has its handle from now on, and so may begin a capture on it.
  void expose() { exposed_.store(!isDefault(), std::memory_order_relaxed); }
  // Asks the driver, if other code has the handle. A foreign stream must be known to be alive.
  bool capturing() { return exposed_.load(std::memory_order_relaxed) && lookForCapture(); }
  // Its owner says that all the work queued so far is done.
  void noteIdle();
  // As mark(), but says why it could not.
  Ticket markOrThrow();

  bool knownReached(Ticket ticket) const { return ticket <= completed_; }
  // Whether an event stands behind the ticket, so that it will be reached with no further help.
  bool isMarked(Ticket ticket);
  // After a fatal error no work runs, so every ticket is reached.
  bool reached(Ticket ticket);
  std::optional<BackendError> failure();
  // If not, waitUntil() and follow() return false.
  bool canWaitFor(Ticket ticket);
  // Blocks the host.
  bool waitUntil(Ticket ticket);
  // Makes later work here wait for that point of `other`, without blocking the host.
  bool follow(Stream& other, Ticket ticket);
  // The driver may give a destroyed stream's handle to a new stream. This makes whichever stream now has the handle
  // wait for the work marked so far.
  void orderBehindMarks();
  // Reaches a foreign stream's unmarked tickets by waiting for the whole device, unless a capture is known to run.
  void waitForDevice(Ticket ticket, bool evenIfLastSeenCapturing);
  // Does so for all that has been freed on a transient stream. An error leaves the tickets unreached.
  void waitForFreedWork() noexcept;
  // Whether a transient stream has gone unvisited for so long that no mark is likely to come soon.
  bool dormant();

  // Live buffers that a foreign stream may still queue work on.
  void addUser() { users_.fetch_add(1, std::memory_order_relaxed); }
  bool hasUsers() const { return users_.load(std::memory_order_relaxed) > 0; }
  void removeUser() { users_.fetch_sub(1, std::memory_order_relaxed); }
  // Memory waits for this ticket, so a foreign stream must be marked when it is next known to be alive.
  void noteUnmarked(Ticket ticket) { wanted_ = ticket; }
  // Ends the timeline. `mayTouch` says that a foreign stream is known to be alive.
  void close(bool mayTouch);

 private:
  using Event = std::shared_ptr<const EventHandle>;
  struct Mark {
    Ticket ticket;
    Event event;
  };

  bool lookForCapture();
  // These run under mutex_, but for eventBehind().
  bool record();
  bool recordEvent(Ticket ticket, bool captureMayBegin);
  void poll();
  Event eventBehind(Ticket ticket);
  void noteFailure(const BackendError& error);
  bool askIfCapturing();
  void dropHandle() noexcept;
  void finishClosing() noexcept;

  const std::shared_ptr<Device> device_;
  const Origin origin_;
  const std::thread::id thread_ = std::this_thread::get_id();  // that opened it
  std::atomic<Ticket> issued_ = 0;
  std::atomic<Ticket> completed_ = 0;
  std::atomic<Ticket> wanted_ = 0;
  std::atomic<std::int64_t> users_ = 0;
  std::atomic<bool> closed_ = false;
  std::atomic<bool> exposed_ = origin_ == Origin::Foreign;

  std::mutex mutex_;
  SpinLock keepsHandle_;  // either lock is enough to use an own stream's handle
  std::shared_ptr<const StreamHandle> handle_;
  std::deque<Mark> marks_;
  Ticket marked_ = 0;
  std::optional<BackendError> failure_;
  unsigned opens_ = 0;
  unsigned visits_ = 0;
  Clock::time_point lastVisit_;
  enum class Closing : std::uint8_t { No, Untouched, MayTouch } closing_ = Closing::No;
  std::condition_variable hasClosed_;
};

struct Fence {
  std::shared_ptr<Stream> stream;
  Ticket ticket;
};

// Adds a fence, or moves the one on its stream forward.
void keepLatest(std::vector<Fence>& fences, const Fence& fence);

// Blocks for each of them that can be waited for.
void waitFor(const std::vector<Fence>& fences);

}  // namespace cuda_allocator
