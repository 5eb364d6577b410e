#include "c_api/captures.h"

namespace cuda_allocator {
void Captures::begin(const std::shared_ptr<Stream>& stream) {
  if (stream->isDefault()) return;  // CUDA cannot capture it
  const std::lock_guard beginning(beginning_);
  const std::lock_guard lock(mutex_);
  begunBy_[stream] = std::this_thread::get_id();
  stream->announceCapture(true);
  any_ = true;
}

void Captures::note(const std::shared_ptr<Stream>& stream) noexcept {
  if (!any() || !stream || !stream->foreign()) return;
  try {
    const std::lock_guard lock(mutex_);
    if (stream->capturing()) members_.insert(stream);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it counts as capturing until its next use
  }
}

// PyTorch does not announce the end of a capture that failed, so this thread's own are checked too. Another thread's
// may only be about to start.
void Captures::forgetFinished(const Stream* ended) {
  if (!any()) return;
  const std::lock_guard lock(mutex_);
  std::erase_if(begunBy_, [&](const auto& capture) {
    const auto& [stream, thread] = capture;
    const bool over = (stream.get() == ended || thread == std::this_thread::get_id()) && !stream->capturing();
    if (over) stream->announceCapture(false);
    if (over) stream->catchUp();
    return over;
  });
  any_ = !begunBy_.empty();
  if (any_) return;
  for (const std::shared_ptr<Stream>& stream : std::exchange(members_, {})) stream->forgetCapture();
}

}  // namespace cuda_allocator
