// All that the process knows of the graph captures that are under way. A wait for the whole device would ruin one.
// Our own streams can be asked at any time. Another library's may be gone, so what was last seen of it is kept here.
#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <thread>

#include "backend/backend.h"

namespace cuda_allocator {

class Stream;

class Captures {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr Clock::duration kAnyAge = Clock::duration::max();

  static Captures& instance();

  // A foreign stream counts if its capture is announced, or was seen less than `seenWithin` ago.
  bool anyOn(Device& device, Clock::duration seenWithin = kAnyAge);
  bool knownOn(const Stream& stream);

  // What the driver has just said of a foreign stream.
  void noteLook(const Stream& stream, bool capturing);
  // For a foreign stream that closes during a capture. One of ours joins the capture, and is asked in its place.
  void watchUntilEnd(const std::shared_ptr<Device>& device, StreamHandle capturing);
  // Lets go of those streams of ours whose capture is over. Returns the rest.
  Devices devicesStillWatched();

  // A native caller says that a capture is about to begin on this stream, or has ended.
  void announce(const std::shared_ptr<Stream>& stream);
  void announceEnd(const Stream& stream) { forgetFinished(&stream); }
  bool anyAnnounced() const { return announced_ > 0; }
  // Notes a stream, known to be alive, that may have joined an announced capture. It may be gone when that ends.
  void noteMayHaveJoined(const std::shared_ptr<Stream>& stream) noexcept;
  // Runs `work` unless an announced capture is under way. None is announced meanwhile.
  template <class Work>
  void whenNoneAnnounced(Work work) {
    const std::lock_guard lock(announcing_);
    forgetFinished(nullptr);
    if (!anyAnnounced()) work();
  }

 private:
  struct Known {
    const Device* device = nullptr;
    bool transient = false;
    std::optional<Clock::time_point> seenAt;
    std::optional<std::thread::id> announcedBy;
    std::shared_ptr<Stream> kept;  // until the last announced capture has ended

    bool counts(Clock::duration seenWithin) const;
  };
  struct Watcher {
    std::shared_ptr<Device> device;
    std::shared_ptr<const StreamHandle> stream;
  };

  Captures() = default;
  Known& entryFor(const Stream& stream);
  void forgetFinished(const Stream* ended);

  std::mutex announcing_;
  std::mutex mutex_;  // a stream's own mutex may be held when this is taken
  std::map<const Stream*, Known> known_;
  std::vector<Watcher> watchers_;
  std::atomic<bool> anyKnown_ = false;
  std::atomic<unsigned> announced_ = 0;
};

// Waits for all the work on each device, but not where a capture is known. Returns whether it waited for them all.
bool waitForDevices(const Devices& devices, Captures::Clock::duration seenWithin = Captures::kAnyAge);

}  // namespace cuda_allocator
