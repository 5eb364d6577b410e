#include "core/streams/stream.h"

#include <algorithm>

#include "core/streams/driver_objects.h"
#include "core/support/weak_list.h"

namespace cuda_allocator {
namespace {

constexpr Ticket kEndOfTime = ~Ticket{0};
// Past this, the newest event also answers for the one before it, so a stalled stream holds a bounded number.
constexpr std::size_t kMostMarks = 256;
// A stream that is never used again after its capture must not hold back other streams' memory for ever.
constexpr std::chrono::seconds kLongestCapture(2);

WeakList<Stream>& ownStreams() {
  static WeakList<Stream>& streams = *new WeakList<Stream>();  // never destroyed: background threads outlive main
  return streams;
}

}  // namespace

void keepLatest(std::vector<Fence>& fences, const Fence& fence) {
  const auto known = std::ranges::find(fences, fence.stream, &Fence::stream);
  if (known == fences.end()) return fences.push_back(fence);
  known->ticket = std::max(known->ticket, fence.ticket);
}

void waitFor(const std::vector<Fence>& fences) {
  for (const Fence& fence : fences) fence.stream->waitUntil(fence.ticket);
}

Stream::Stream(std::shared_ptr<Device> device, Origin origin, std::shared_ptr<const StreamHandle> handle)
    : device_(std::move(device)), origin_(origin), handle_(std::move(handle)) {}

std::shared_ptr<Stream> Stream::defaultOf(const std::shared_ptr<Device>& device) {
  return std::make_shared<Stream>(device, Origin::Default, std::make_shared<StreamHandle>(kDefaultStream));
}

std::shared_ptr<Stream> Stream::create(const std::shared_ptr<Device>& device) {
  auto stream = std::make_shared<Stream>(device, Origin::Own, createOwnedStream(device));
  ownStreams().add(stream);
  return stream;
}

std::shared_ptr<Stream> Stream::borrow(const std::shared_ptr<Device>& device, StreamHandle handle) {
  return std::make_shared<Stream>(device, Origin::Foreign, std::make_shared<StreamHandle>(handle));
}

std::shared_ptr<Stream> Stream::createTransient(const std::shared_ptr<Device>& device) {
  return std::make_shared<Stream>(device, Origin::Transient, nullptr);
}

std::vector<std::shared_ptr<Stream>> Stream::ownOn(const Device& device) {
  std::vector<std::shared_ptr<Stream>> streams = ownStreams().all();
  std::erase_if(streams, [&](const std::shared_ptr<Stream>& stream) { return &stream->device() != &device; });
  return streams;
}

std::optional<StreamHandle> Stream::handle() {
  const std::lock_guard lock(mutex_);
  return closed() || !handle_ ? std::nullopt : std::optional(*handle_);
}

std::optional<BackendError> Stream::failure() {
  const std::lock_guard lock(mutex_);
  return failure_;
}

// Rethrows all but fatal errors, which end the timeline.
void Stream::noteFailure(const BackendError& error) {
  if (!error.fatal()) throw error;
  completed_ = marked_ = kEndOfTime;
  marks_.clear();
  failure_ = error;
}

bool Stream::askIfCapturing() {
  const bool capturing = device_->capturing(*handle_);
  if (foreign()) Captures::instance().noteLook(*this, capturing);
  return capturing;
}

bool Stream::record() {
  if (marked_ == kEndOfTime) return true;
  if (!handle_) return false;
  // A closed stream gets no more work, so its last mark answers for every later ticket too.
  const Ticket ticket = closed() ? kEndOfTime : ++issued_;
  try {
    if (askIfCapturing()) return false;
    // The stream's own thread may begin a capture at any moment, which a query from another thread would ruin.
    // Recording an event would not, but on the default stream both would.
    const bool mayQuery = isDefault() || thread_ == std::this_thread::get_id();
    if (mayQuery && device_->streamIdle(*handle_)) {
      marks_.clear();
      completed_ = ticket;
    } else if (!recordEvent(ticket, !mayQuery)) {
      return false;
    }
    marked_ = ticket;
  } catch (const BackendError& error) {
    noteFailure(error);
  }
  if (closed()) dropHandle();
  return true;
}

// Returns false if the event has been captured. It must then not be queried.
bool Stream::recordEvent(Ticket ticket, bool captureMayBegin) {
  Event event = recordOwnedEvent(device_, *handle_);
  if (captureMayBegin) {
    if (askIfCapturing()) return false;
    device_->eventDone(*event);  // throws if a whole capture came and went, so that the event does not become a mark
  }
  poll();
  marks_.push_back({ticket, std::move(event)});
  if (marks_.size() > kMostMarks) marks_.erase(marks_.end() - 2);
  return true;
}

void Stream::poll() {
  while (!marks_.empty() && device_->eventDone(*marks_.front().event)) {
    completed_ = std::max(completed_.load(), marks_.front().ticket);
    marks_.pop_front();
  }
}

void Stream::mark() noexcept {
  try {
    const std::lock_guard lock(mutex_);
    record();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the tickets stay unreached, which is safe
  }
}

void Stream::catchUp() noexcept {
  if (!foreign()) return;
  std::unique_lock lock(mutex_);
  const bool behind = wanted_ > marked_;
  lock.unlock();
  if (behind) mark();
}

// Cache hits call this, so an own stream, whose answer is not recorded, takes the cheaper lock.
bool Stream::lookForCapture() {
  const auto look = [&](auto& mutex) {
    const std::lock_guard lock(mutex);
    bool found = false;
    ignoringFatal([&] { found = handle_ && askIfCapturing(); });
    return found;
  };
  return foreign() ? look(mutex_) : look(keepsHandle_);
}

void Stream::dropHandle() noexcept {
  std::shared_ptr<const StreamHandle> dropped;  // destroying it calls the driver
  const std::lock_guard lock(keepsHandle_);
  dropped.swap(handle_);
}

void Stream::noteIdle() {
  const std::lock_guard lock(mutex_);
  if (marked_ == kEndOfTime) return;
  marks_.clear();
  completed_ = marked_ = ++issued_;
}

bool Stream::isMarked(Ticket ticket) {
  const std::lock_guard lock(mutex_);
  return ticket <= marked_;
}

Ticket Stream::markOrThrow() {
  const std::lock_guard lock(mutex_);
  const Ticket covered = ticket();
  if (!record()) throw captureError();
  if (failure_) throw *failure_;
  return covered;
}

// Null if the ticket is reached, or if nothing can be put behind it now.
Stream::Event Stream::eventBehind(Ticket ticket) {
  const std::lock_guard lock(mutex_);
  if (ticket > marked_ && origin_ != Origin::Foreign) record();
  try {
    poll();
  } catch (const BackendError& error) {
    noteFailure(error);
  }
  if (ticket <= completed_) return nullptr;
  const auto mark = std::find_if(marks_.begin(), marks_.end(), [&](const Mark& m) { return m.ticket >= ticket; });
  return mark == marks_.end() ? nullptr : mark->event;
}

bool Stream::reached(Ticket ticket) {
  if (ticket > completed_) eventBehind(ticket);
  return ticket <= completed_;
}

bool Stream::canWaitFor(Ticket ticket) {
  return eventBehind(ticket) || knownReached(ticket) || (transient() && !Captures::instance().anyOn(*device_));
}

bool Stream::waitUntil(Ticket ticket) {
  if (const Event event = eventBehind(ticket)) {
    try {
      device_->synchronizeEvent(*event);
    } catch (const BackendError& error) {
      const std::lock_guard lock(mutex_);
      noteFailure(error);
    }
  } else if (transient()) {
    waitForDevice(ticket, false);
  }
  return reached(ticket);
}

bool Stream::follow(Stream& other, Ticket ticket) {
  if (&other == this) return true;
  const Event event = other.eventBehind(ticket);
  if (!event) return ticket <= other.completed_;
  const Open waiter(*this);
  if (!waiter || device_->kind() != other.device_->kind() || device_->capturing(waiter.handle())) return false;
  device_->streamWaitEvent(waiter.handle(), *event);
  return true;
}

void Stream::orderBehindMarks() {
  const std::lock_guard lock(mutex_);
  if (!marks_.empty() && !device_->capturing(*handle_)) device_->streamWaitEvent(*handle_, *marks_.back().event);
}

void Stream::waitForDevice(Ticket ticket, bool evenIfLastSeenCapturing) {
  Ticket covered = 0;
  {
    const std::lock_guard lock(mutex_);
    if (!foreign() || ticket <= marked_ || (!evenIfLastSeenCapturing && Captures::instance().knownOn(*this))) return;
    covered = closed() ? kEndOfTime : ++issued_;
  }
  try {
    const Clock::duration others = transient() ? Captures::kAnyAge : kLongestCapture;
    if (!waitForDevices({device_}, evenIfLastSeenCapturing ? Clock::duration::zero() : others)) return;
  } catch (const BackendError& error) {
    if (!error.fatal()) throw;
  }
  const std::lock_guard lock(mutex_);
  completed_ = std::max(completed_.load(), covered);
  marked_ = std::max(marked_, covered);
}

void Stream::waitForFreedWork() noexcept {
  try {
    waitForDevice(wanted_, false);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the tickets stay unreached, which is safe
  }
}

bool Stream::dormant() {
  if (!transient()) return false;
  const std::lock_guard lock(mutex_);
  return visits_ == 0 && Clock::now() - lastVisit_ >= kDormantAfter;
}

void Stream::close(bool mayTouch) {
  std::unique_lock lock(mutex_);
  if (isDefault()) return;
  if (closing_ == Closing::No) {
    closing_ = mayTouch ? Closing::MayTouch : Closing::Untouched;
    if (opens_ == 0) finishClosing();
  }
  hasClosed_.wait(lock, [&] { return closed(); });
}

void Stream::finishClosing() noexcept {
  closed_ = true;
  // A foreign stream that nothing of ours depends on may already be destroyed.
  const bool needed = users_ > 0 || wanted_ > marked_;
  try {
    const bool marks = !foreign() || (closing_ == Closing::MayTouch && needed);
    if (marks && !record() && foreign() && handle_) Captures::instance().watchUntilEnd(device_, *handle_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): ours is kept, and marked when next asked
  }
  if (foreign() || marked_ == kEndOfTime) dropHandle();
  Captures::instance().noteLook(*this, false);  // it will never be looked at again
  hasClosed_.notify_all();
}

Stream::Visit::Visit(Stream& stream, StreamHandle handle) : stream_(stream) {
  const std::lock_guard lock(stream_.mutex_);
  if (!stream_.handle_) stream_.handle_ = std::make_shared<StreamHandle>(handle);
  stream_.visits_++;
}

Stream::Visit::~Visit() {
  const std::lock_guard lock(stream_.mutex_);
  stream_.lastVisit_ = Clock::now();
  if (--stream_.visits_ == 0) stream_.handle_.reset();
}

Stream::Open::Open(Stream& stream) : stream_(stream) {
  const std::lock_guard lock(stream_.mutex_);
  if (stream_.closed() || !stream_.handle_) return;
  handle_ = *stream_.handle_;
  stream_.opens_++;
}

Stream::Open::~Open() {
  if (!handle_) return;
  const std::lock_guard lock(stream_.mutex_);
  if (--stream_.opens_ == 0 && stream_.closing_ != Closing::No) stream_.finishClosing();
}

}  // namespace cuda_allocator
