// Tells when a fence is reached, with no thread blocked in the driver. After a fatal error, where the driver would
// never run a callback, that is still seen.
#pragma once

#include <functional>

#include "core/streams/stream.h"

namespace cuda_allocator {

class FenceWatch {
 public:
  // Gets the error, if the stream could not be asked. It runs on the promise thread, and must not block.
  using Done = std::function<void(std::exception_ptr)>;

  FenceWatch(Fence fence, Done done);
  // Once this returns, `done` is not running and never will, and the watch no longer holds the stream.
  ~FenceWatch();
  FenceWatch(const FenceWatch&) = delete;
  FenceWatch& operator=(const FenceWatch&) = delete;

 private:
  struct Watched {
    std::mutex mutex;
    Fence fence;
    Done done;
  };
  const std::shared_ptr<Watched> watched_ = std::make_shared<Watched>();
};

}  // namespace cuda_allocator
