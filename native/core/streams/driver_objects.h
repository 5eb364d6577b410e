// Driver streams and events that are given back when their last reference goes.
#pragma once

#include "backend/backend.h"

namespace cuda_allocator {

std::shared_ptr<const StreamHandle> createOwnedStream(const std::shared_ptr<Device>& device);
std::shared_ptr<const EventHandle> recordOwnedEvent(const std::shared_ptr<Device>& device, StreamHandle stream);

}  // namespace cuda_allocator
