// The ranges of addresses that a pool has reserved for its handles.
#pragma once

#include <map>

#include "backend/backend.h"

namespace cuda_allocator {

class Ranges {
 public:
  void add(Address address, Bytes size) { sizes_.emplace(address, size); }
  void remove(Address address) noexcept { sizes_.erase(address); }

  const std::map<Address, Bytes>& all() const { return sizes_; }
  bool contains(Address address) const {
    const auto next = sizes_.upper_bound(address);
    return next != sizes_.begin() && address - std::prev(next)->first < std::prev(next)->second;
  }

 private:
  std::map<Address, Bytes> sizes_;
};

}  // namespace cuda_allocator
