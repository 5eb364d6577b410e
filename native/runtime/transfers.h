// Buffers between one thread's transfer() and another's claim().
#pragma once

#include <random>

#include "runtime/managed_pool.h"

namespace cuda_allocator {

class Transfers {
 public:
  struct Offered {
    Buffer buffer;
    Bytes defined = 0;             // as in the slot that it came from
    bool zeroesGrowth = false;     // the bytes that a resize adds are to be zeroed
    const void* sender = nullptr;  // stands for a thread; null once that has ended
    int recipient = -1;            // a worker's threadId, if one was named
    std::string label;
  };

  static Transfers& instance() {
    static Transfers& transfers = *new Transfers();  // never destroyed: no driver call may follow the end of main
    return transfers;
  }

  // Returns the token that claims the buffer.
  std::uint64_t offer(Offered offered) {
    const std::lock_guard lock(mutex_);
    unclaimed_.emplace(lastToken_ + 1, std::move(offered));
    return ++lastToken_;
  }

  std::optional<Offered> claim(std::uint64_t token) {
    const std::lock_guard lock(mutex_);
    auto found = unclaimed_.extract(token);
    return found ? std::optional(std::move(found.mapped())) : std::nullopt;
  }

  bool issuedHere(std::uint64_t token) {
    const std::lock_guard lock(mutex_);
    return token > beforeFirstToken_ && token <= lastToken_;
  }

  // Nobody can claim meanwhile.
  template <class Visit>
  void forEach(Visit visit) {
    const std::lock_guard lock(mutex_);
    for (auto& [token, offered] : unclaimed_) visit(offered);
  }

  // Returns how many.
  template <class Select>
  std::size_t freeUnclaimed(Select select) {
    std::map<std::uint64_t, Offered> chosen;
    {
      const std::lock_guard lock(mutex_);
      for (auto next = unclaimed_.begin(); next != unclaimed_.end();) {
        if (const auto entry = next++; select(entry->second)) chosen.insert(unclaimed_.extract(entry));
      }
    }
    for (const auto& [token, offered] : chosen) offered.buffer.pool->freeWithoutThrowing(offered.buffer.block);
    return chosen.size();
  }

 private:
  Transfers() = default;

  std::mutex mutex_;
  std::map<std::uint64_t, Offered> unclaimed_;
  // A token from another process, or a guess, should match nothing.
  const std::uint64_t beforeFirstToken_ = std::uint64_t{std::random_device()()} << 20;
  std::uint64_t lastToken_ = beforeFirstToken_;
};

}  // namespace cuda_allocator
