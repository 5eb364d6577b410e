// Streams that callers name by handle.
#pragma once

#include "core/streams/stream.h"

namespace cuda_allocator {

// Throws std::out_of_range unless the handle is the default stream's, or a stream of the device's primary context.
std::shared_ptr<Stream> borrowStream(const std::shared_ptr<Device>& device, StreamHandle handle);

// The same, for callers that hold no Stream between calls: each handle keeps its Stream, and so its cache.
std::shared_ptr<Stream> streamNamed(const std::shared_ptr<Device>& device, StreamHandle handle);

}  // namespace cuda_allocator
