#include "core/streams/capture_watch.h"

#include "core/streams/driver_objects.h"
#include "core/support/poller.h"

namespace cuda_allocator {

CaptureWatch::CaptureWatch(std::shared_ptr<Device> device, StreamHandle capturing)
    : device_(std::move(device)), joined_(createOwnedStream(device_)) {
  // A capture can end only once every stream that forked from it has joined it again.
  device_->streamWaitEvent(*joined_, *recordOwnedEvent(device_, capturing));
  device_->streamWaitEvent(capturing, *recordOwnedEvent(device_, *joined_));
}

// Destroying a stream that is part of a capture would ruin the capture, so the background keeps it until the end.
CaptureWatch::~CaptureWatch() {
  try {
    if (!stillCapturing()) return;
    Poller::forReleases().add([device = device_, joined = joined_]() -> std::optional<Poller::Delay> {
      try {
        if (!device->capturing(*joined)) return std::nullopt;
      } catch (const BackendError& error) {
        if (error.fatal()) return std::nullopt;
      }
      return std::chrono::milliseconds(20);
    });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the stream is destroyed now
  }
}

}  // namespace cuda_allocator
