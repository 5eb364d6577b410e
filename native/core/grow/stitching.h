// Serves a request from free memory that lies side by side in an alias.
#pragma once

#include "core/grow/request.h"
#include "core/policy/stitching.h"

namespace cuda_allocator {

// From an alias that needs no driver call, or null. `run` then is the best beginning that it found.
Block* takeStitched(PoolState& state, Lane& lane, const FreeMap& free, Bytes bytes, std::size_t aliases, Run& run);

// Maps what a planned stitch lacks, with no lock held. What it has mapped when it fails stays with the alias, and goes
// when that is dropped.
class Stitching {
 public:
  Stitching(Guarded<PoolState>& state, const Request& request) : state_(state), request_(request) {}
  ~Stitching();
  Stitching(const Stitching&) = delete;
  Stitching& operator=(const Stitching&) = delete;

  void claim(PoolState& state, const FreeMap& free, const policy::Stitch& stitch);
  bool claimed() const { return pieces_ != nullptr; }
  // Returns the live block.
  Block* finish();

 private:
  void addAlias();
  void mapNext(const Backing& backing);

  Guarded<PoolState>& state_;
  const Request& request_;
  Block* pieces_ = nullptr;
  std::vector<Backing> toMap_;
  Alias* alias_ = nullptr;
  Address address_ = 0;  // of the buffer; until there is an alias, its offset in that
};

}  // namespace cuda_allocator
