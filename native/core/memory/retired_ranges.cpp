#include "core/memory/retired_ranges.h"

#include <deque>
#include <mutex>

namespace cuda_allocator {
namespace {

constexpr std::size_t kMostRanges = 1024;
constexpr Bytes kMostBytes = Bytes{1} << 42;  // 4 TiB, a thirty-second of a process's addresses

class RetiredRanges {
 public:
  static RetiredRanges& instance() {
    static RetiredRanges& ranges = *new RetiredRanges();  // never destroyed: no driver call may follow the end of main
    return ranges;
  }

  void add(const std::shared_ptr<Memory>& memory, Extent range) {
    const std::lock_guard lock(mutex_);
    releaseDownTo(kMostRanges - 1, minusOrZero(kMostBytes, range.size));
    ranges_.emplace_back(memory, range);
    bytes_ += range.size;
  }

  bool releaseAll() {
    const std::lock_guard lock(mutex_);
    const bool any = !ranges_.empty();
    releaseDownTo(0, 0);
    return any;
  }

 private:
  void releaseDownTo(std::size_t count, Bytes bytes) {
    for (; ranges_.size() > count || bytes_ > bytes; ranges_.pop_front()) {
      const auto& oldest = ranges_.front();
      ignoringFatal([&] { oldest.first->freeRange(oldest.second.address, oldest.second.size); });
      bytes_ -= oldest.second.size;
    }
  }

  std::mutex mutex_;
  std::deque<std::pair<std::shared_ptr<Memory>, Extent>> ranges_;
  Bytes bytes_ = 0;
};

}  // namespace

void retireRange(const std::shared_ptr<Memory>& memory, Extent range) { RetiredRanges::instance().add(memory, range); }

bool releaseRetiredRanges() { return RetiredRanges::instance().releaseAll(); }

}  // namespace cuda_allocator
