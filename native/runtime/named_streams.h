// Streams that callers name by handle.
#pragma once

#include "core/streams/stream.h"

namespace cuda_allocator {

// Throws std::out_of_range unless the handle is the default stream's, or a stream of the device's primary context.
std::shared_ptr<Stream> borrowStream(const std::shared_ptr<Device>& device, StreamHandle handle);

// The same, for callers that hold no Stream between calls: each stream keeps its Stream, and so its cache.
std::shared_ptr<Stream> streamNamed(const std::shared_ptr<Device>& device, StreamHandle handle);

// As Stream::close(). Its live buffers pass to the default stream, which is made to wait for its work.
void closeStream(Stream& stream, bool mayTouch);

}  // namespace cuda_allocator
