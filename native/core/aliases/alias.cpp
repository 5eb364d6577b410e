#include "core/aliases/alias.h"

namespace cuda_allocator {

void Alias::addStretch(Stretch next) {
  Stretch* last = stretches.empty() ? nullptr : &stretches.back();
  if (last && last->address + last->home.size == next.address && last->home.end() == next.home.address) {
    last->home.size += next.home.size;
  } else {
    stretches.push_back(next);
  }
}

void Alias::cutFromStretches(Address address, Bytes size) {
  auto within = std::ranges::upper_bound(stretches, address, {}, &Stretch::address);
  if (within == stretches.begin()) return;
  --within;
  const Bytes before = address - within->address;
  if (before >= within->home.size) return;
  const Stretch after{address + size, {within->home.address + before + size, within->home.size - before - size}};
  if (after.home.size > 0) within = std::prev(stretches.insert(std::next(within), after));
  within->home.size = before;
  if (before == 0) stretches.erase(within);
}

}  // namespace cuda_allocator
