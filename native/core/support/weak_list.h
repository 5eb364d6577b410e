// Lists the objects of a kind that exist, without keeping any alive. Every call is thread-safe.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

namespace cuda_allocator {

template <class Item>
class WeakList {
 public:
  void add(const std::shared_ptr<Item>& item) {
    const std::lock_guard lock(mutex_);
    if (items_.size() >= pruneAt_) {
      std::erase_if(items_, [](const auto& known) { return known.expired(); });
      pruneAt_ = 2 * (items_.size() + 1);
    }
    items_.push_back(item);
  }

  std::vector<std::shared_ptr<Item>> all() {
    std::vector<std::shared_ptr<Item>> found;
    const std::lock_guard lock(mutex_);
    found.reserve(items_.size());
    for (const std::weak_ptr<Item>& known : items_) {
      if (std::shared_ptr<Item> item = known.lock()) found.push_back(std::move(item));
    }
    return found;
  }

 private:
  std::mutex mutex_;
  std::vector<std::weak_ptr<Item>> items_;
  std::size_t pruneAt_ = 0;
};

}  // namespace cuda_allocator
