// The free memory that one request may use, by home address, and where it lies side by side in an alias.
// It is good for as long as the pool's lock is held.
#pragma once

#include "core/aliases/alias.h"
#include "core/blocks/layout.h"

namespace cuda_allocator {

// Free memory that is contiguous in an alias.
struct Run {
  Alias* alias = nullptr;
  Address address = 0;
  Bytes size = 0;
  std::vector<Extent> homes;  // in the alias's order
};

class FreeMap {
 public:
  // Free blocks that touch, of the lane or clean.
  struct Gap : Extent {
    Block* first;
  };

  // Starts from the `most` largest blocks of each class, in the lane and, `withClean`, in the clean one.
  FreeMap(const Layout& layout, const Lane& lane, SizeClasses classes, std::size_t most, bool withClean);

  const std::vector<Gap>& gaps() const { return gaps_; }
  // Of the runs of `size` in the `most` latest aliases, the one that breaks up the smallest gaps. Failing that, the
  // longest that can be added to.
  Run findRun(Aliases& aliases, Bytes size, std::size_t most) const;
  // Claims the first `size` bytes of these extents, and returns the blocks as a chain. Needs two spare nodes for each.
  Block* claim(Layout& layout, const std::vector<Extent>& homes, Bytes size) const noexcept;

 private:
  std::vector<Gap>::const_iterator firstEndingAfter(Address address) const;
  void scan(Run& run, Bytes size) const;

  std::vector<Gap> gaps_;
};

}  // namespace cuda_allocator
