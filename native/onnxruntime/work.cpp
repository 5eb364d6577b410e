#include "onnxruntime/work.h"

namespace cuda_allocator::ort {
namespace {

struct Works {
  std::mutex mutex;
  std::list<Work*> oldestFirst;
};

Works& works() {
  static Works& all = *new Works();  // never destroyed: background threads outlive main
  return all;
}

thread_local unsigned worksOnThisThread = 0;

}  // namespace

bool Work::anyOnThisThread() { return worksOnThisThread > 0; }

Work::Work(bool parallel, std::function<void()> interrupt) : parallel_(parallel), interrupt_(std::move(interrupt)) {
  const std::lock_guard lock(works().mutex);
  position_ = works().oldestFirst.insert(works().oldestFirst.end(), this);
  worksOnThisThread++;
}

Work::~Work() {
  const std::lock_guard lock(works().mutex);
  works().oldestFirst.erase(position_);
  worksOnThisThread--;
}

std::optional<Refusal> Work::failure() const {
  const std::lock_guard lock(works().mutex);
  return failure_;
}

bool Work::failLater(const std::function<void()>& refuse, bool othersMayBeParallel) noexcept {
  const std::lock_guard lock(works().mutex);
  const std::list<Work*>& all = works().oldestFirst;
  const auto runningOn = [&](std::thread::id thread) { return std::ranges::find(all, thread, &Work::thread_); };
  const auto own = runningOn(std::this_thread::get_id());
  const bool unknown = own == all.end() && othersMayBeParallel;
  bool any = unknown;
  std::optional<Refusal> refusal;
  for (Work* work : all) {
    // One of ONNX Runtime's own threads could be serving any of those that are running.
    if (!(work->parallel_ || unknown) || work != *(own == all.end() ? runningOn(work->thread_) : own)) continue;
    any = true;
    if (work->failure_) continue;
    if (!refusal) {
      refuse();
      refusal = takeLastRefusal();
    }
    work->failure_ = refusal;
    if (work->interrupt_) work->interrupt_();
  }
  return any;
}

}  // namespace cuda_allocator::ort
