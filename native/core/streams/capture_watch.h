// Tells when a graph capture has ended, without touching the stream that was capturing, which may be destroyed by then.
// A stream of our own joins the capture and adds no work to it. The driver then reports on that stream.
#pragma once

#include "backend/backend.h"

namespace cuda_allocator {

class CaptureWatch {
 public:
  CaptureWatch(std::shared_ptr<Device> device, StreamHandle capturing);
  ~CaptureWatch();
  CaptureWatch(const CaptureWatch&) = delete;
  CaptureWatch& operator=(const CaptureWatch&) = delete;

  bool stillCapturing() const { return device_->capturing(*joined_); }

 private:
  const std::shared_ptr<Device> device_;
  const std::shared_ptr<const StreamHandle> joined_;
};

}  // namespace cuda_allocator
