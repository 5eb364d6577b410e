#include "core/streams/driver_objects.h"

namespace cuda_allocator {
namespace {

void destroy(Device& device, StreamHandle handle) noexcept {
  for (int attempt = 0; attempt < 2; attempt++) {
    try {
      device.destroyStream(handle);
      return;
    } catch (const BackendError& error) {
      if (error.fatal()) return;       // the handle may be dead already
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): in the end it goes with the context
    }
  }
}

}  // namespace

// In both, the owner exists before the driver's object does, so that running out of host memory leaks nothing.

std::shared_ptr<const StreamHandle> createOwnedStream(const std::shared_ptr<Device>& device) {
  const std::shared_ptr<StreamHandle> handle(new StreamHandle(kDefaultStream), [device](const StreamHandle* created) {
    if (*created != kDefaultStream) destroy(*device, *created);
    delete created;
  });
  *handle = device->createStream();
  return handle;
}

std::shared_ptr<const EventHandle> recordOwnedEvent(const std::shared_ptr<Device>& device, StreamHandle stream) {
  const std::shared_ptr<EventHandle> event(new EventHandle(0), [device](const EventHandle* recorded) {
    if (*recorded != 0) device->discardEvent(*recorded);
    delete recorded;
  });
  *event = device->recordEvent(stream);
  return event;
}

}  // namespace cuda_allocator
