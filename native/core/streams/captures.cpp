#include "core/streams/captures.h"

#include <algorithm>

#include "core/streams/driver_objects.h"
#include "core/streams/stream.h"
#include "core/support/poller.h"

namespace cuda_allocator {

Captures& Captures::instance() {
  static Captures& captures = *new Captures();  // never destroyed: background threads outlive main
  return captures;
}

// Other streams are looked at again when next used. A transient one may never be, so its sighting soon lapses.
bool Captures::Known::counts(Clock::duration seenWithin) const {
  if (transient) seenWithin = std::min<Clock::duration>(seenWithin, Stream::kDormantAfter);
  return announcedBy || (seenAt && Clock::now() - *seenAt < seenWithin);
}

bool Captures::anyOn(Device& device, Clock::duration seenWithin) {
  if (!device.hasContext()) return false;
  if (device.capturing(kDefaultStream)) return true;
  if (std::ranges::any_of(Stream::ownOn(device), &Stream::capturing)) return true;
  if (std::ranges::any_of(devicesStillWatched(), [&](const auto& each) { return each.get() == &device; })) return true;
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(
      known_, [&](const auto& each) { return each.second.device == &device && each.second.counts(seenWithin); });
}

bool Captures::knownOn(const Stream& stream) {
  const std::lock_guard lock(mutex_);
  const auto found = known_.find(&stream);
  return found != known_.end() && found->second.counts(kAnyAge);
}

Captures::Known& Captures::entryFor(const Stream& stream) {
  anyKnown_ = true;
  return known_.try_emplace(&stream, Known{&stream.device(), stream.transient()}).first->second;
}

void Captures::noteLook(const Stream& stream, bool capturing) {
  if (!capturing && !anyKnown_) return;
  const std::lock_guard lock(mutex_);
  if (capturing) {
    entryFor(stream).seenAt = Clock::now();
  } else if (const auto found = known_.find(&stream); found != known_.end()) {
    found->second.seenAt.reset();
    if (!found->second.kept) known_.erase(found);
    anyKnown_ = !known_.empty();
  }
}

// Destroying a stream that is part of a capture would ruin the capture, so it is kept until the end.
void Captures::watchUntilEnd(const std::shared_ptr<Device>& device, StreamHandle capturing) {
  const Watcher watcher{device, createOwnedStream(device)};
  // A capture can end only once every stream that forked from it has joined it again.
  device->streamWaitEvent(*watcher.stream, *recordOwnedEvent(device, capturing));
  device->streamWaitEvent(capturing, *recordOwnedEvent(device, *watcher.stream));
  const std::lock_guard lock(mutex_);
  watchers_.push_back(watcher);
  constexpr Poller::Delay kPeriod = std::chrono::milliseconds(20);
  const auto look = [this, kPeriod] { return devicesStillWatched().empty() ? std::nullopt : std::optional(kPeriod); };
  if (watchers_.size() == 1) Poller::background().add(look, kPeriod);
}

Devices Captures::devicesStillWatched() {
  const std::lock_guard lock(mutex_);
  std::erase_if(watchers_, [](const Watcher& watcher) {
    try {
      return !watcher.device->capturing(*watcher.stream);
    } catch (const BackendError& error) {
      return error.fatal();
    }
  });
  Devices devices;
  for (const Watcher& watcher : watchers_) devices.push_back(watcher.device);
  return devices;
}

void Captures::announce(const std::shared_ptr<Stream>& stream) {
  if (stream->isDefault()) return;  // CUDA cannot capture it
  const std::lock_guard announcing(announcing_);
  const std::lock_guard lock(mutex_);
  Known& known = entryFor(*stream);
  known.kept = stream;
  if (!std::exchange(known.announcedBy, std::this_thread::get_id())) announced_++;
}

void Captures::noteMayHaveJoined(const std::shared_ptr<Stream>& stream) noexcept {
  if (!anyAnnounced() || !stream || !stream->foreign()) return;
  try {
    if (!stream->capturing()) return;
    const std::lock_guard lock(mutex_);
    if (anyAnnounced()) entryFor(*stream).kept = stream;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it counts as capturing until its next use
  }
}

// PyTorch does not announce the end of a capture that failed, so this thread's own are checked too. Another thread's
// may only be about to start.
void Captures::forgetFinished(const Stream* ended) {
  if (!anyAnnounced()) return;
  // These two outlive the lock, as they may hold a stream's last reference.
  std::vector<std::shared_ptr<Stream>> over;
  std::map<const Stream*, Known> forgotten;
  std::unique_lock lock(mutex_);
  for (const auto& [stream, known] : known_) {
    if (known.announcedBy && (stream == ended || known.announcedBy == std::this_thread::get_id()))
      over.push_back(known.kept);
  }
  lock.unlock();
  std::erase_if(over, std::mem_fn(&Stream::capturing));
  for (const std::shared_ptr<Stream>& stream : over) stream->catchUp();

  lock.lock();
  for (const std::shared_ptr<Stream>& stream : over) {
    const auto found = known_.find(stream.get());
    if (found != known_.end() && std::exchange(found->second.announcedBy, std::nullopt)) announced_--;
  }
  for (auto next = known_.begin(); next != known_.end() && !anyAnnounced();) {
    if (const auto entry = next++; entry->second.kept) forgotten.insert(known_.extract(entry));
  }
  anyKnown_ = !known_.empty();
}

bool waitForDevices(const Devices& devices, Captures::Clock::duration seenWithin) {
  bool all = true;
  for (const std::shared_ptr<Device>& device : devices) {
    if (Captures::instance().anyOn(*device, seenWithin)) {
      all = false;
    } else {
      device->synchronizeAll();
    }
  }
  return all;
}

}  // namespace cuda_allocator
