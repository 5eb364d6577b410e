// Free blocks by size, with near-best fit in constant time: 32 bins for each power of two, and a two-level bitmap
// of the bins that hold something.
#pragma once

#include <array>
#include <bit>

#include "core/blocks/block.h"

namespace cuda_allocator {

class FreeIndex {
 public:
  static constexpr unsigned kQuickProbes = 4;
  static constexpr unsigned kEveryBlock = ~0U;

  static unsigned binOf(Bytes size) {
    const Bytes units = size / kAlignment;
    const unsigned shift = static_cast<unsigned>(std::bit_width(units | kBinsPerRow)) - kRowBits - 1;
    return (shift << kRowBits) + static_cast<unsigned>(units >> shift);
  }

  bool empty() const { return rows_ == 0; }

  void insert(Block* block) noexcept {
    const unsigned bin = binOf(block->size);
    Block* head = heads_[bin];
    block->previousFree = nullptr;
    block->nextFree = head;
    heads_[bin] = block;
    if (head) {
      head->previousFree = block;
      return;
    }
    columns_[bin >> kRowBits] |= 1U << (bin % kBinsPerRow);
    rows_ |= std::uint64_t{1} << (bin >> kRowBits);
  }

  void remove(Block* block) noexcept {
    if (block->nextFree) block->nextFree->previousFree = block->previousFree;
    if (block->previousFree) {
      block->previousFree->nextFree = block->nextFree;
      return;
    }
    const unsigned bin = binOf(block->size);
    heads_[bin] = block->nextFree;
    if (block->nextFree) return;
    columns_[bin >> kRowBits] &= ~(1U << (bin % kBinsPerRow));
    if (columns_[bin >> kRowBits] == 0) rows_ &= ~(std::uint64_t{1} << (bin >> kRowBits));
  }

  CUDA_ALLOCATOR_INLINE void resize(Block* block, Bytes size) noexcept {
    // Two sizes share a bin if they agree in their leading bit and in the bits of the column after it.
    const bool moves = (size ^ block->size) >= std::bit_floor(size) / kBinsPerRow;
    if (moves) remove(block);
    block->size = size;
    if (moves) insert(block);
  }

  // The smallest block that fits, of the first `probes` in the two bins that can hold the best fit.
  CUDA_ALLOCATOR_INLINE Block* find(Bytes size, unsigned probes = kQuickProbes) const noexcept {
    const unsigned bin = binOf(size);
    if (Block* fit = bestIn(bin, size, probes)) return fit;
    const unsigned next = firstBinFrom(bin + 1);
    return next == kNoBin ? nullptr : bestIn(next, size, probes);
  }

  bool listsInRightBin(const Block* block) const {
    const Block* previous = block->previousFree;
    return previous ? binOf(previous->size) == binOf(block->size) : heads_[binOf(block->size)] == block;
  }

  // largest() and nextSmaller() walk every block, from the largest bin down, and end with null.
  Block* largest() const { return headOf(lastBinBelow(kBins - 1)); }
  Block* nextSmaller(const Block* block) const {
    return block->nextFree ? block->nextFree : headOf(lastBinBelow(binOf(block->size)));
  }

 private:
  static constexpr unsigned kRowBits = 5;
  static constexpr unsigned kBinsPerRow = 1U << kRowBits;
  static constexpr unsigned kRows = 38;  // sizes up to twice kLargestSize, and a row to spare
  static constexpr unsigned kBins = kRows * kBinsPerRow;
  static constexpr unsigned kNoBin = ~0U;

  Block* headOf(unsigned bin) const { return bin == kNoBin ? nullptr : heads_[bin]; }

  Block* bestIn(unsigned bin, Bytes size, unsigned probes) const noexcept {
    Block* best = nullptr;
    for (Block* block = heads_[bin]; block && probes-- > 0; block = block->nextFree) {
      if (block->size < size) continue;
      if (!best || block->size < best->size || (block->size == best->size && block->address < best->address))
        best = block;
    }
    return best;
  }

  unsigned firstBinFrom(unsigned bin) const noexcept {
    unsigned row = bin >> kRowBits;
    std::uint32_t columns = columns_[row] & (~0U << (bin % kBinsPerRow));
    if (columns == 0) {
      const std::uint64_t rows = rows_ & (~std::uint64_t{1} << row);
      if (rows == 0) return kNoBin;
      row = std::countr_zero(rows);
      columns = columns_[row];
    }
    return (row << kRowBits) + std::countr_zero(columns);
  }

  unsigned lastBinBelow(unsigned bin) const noexcept {
    unsigned row = bin >> kRowBits;
    std::uint32_t columns = columns_[row] & ((1U << (bin % kBinsPerRow)) - 1);
    if (columns == 0) {
      const std::uint64_t rows = rows_ & ((std::uint64_t{1} << row) - 1);
      if (rows == 0) return kNoBin;
      row = static_cast<unsigned>(std::bit_width(rows)) - 1;
      columns = columns_[row];
    }
    return (row << kRowBits) + static_cast<unsigned>(std::bit_width(columns)) - 1;
  }

  std::uint64_t rows_ = 0;
  std::array<std::uint32_t, kRows> columns_{};
  std::array<Block*, kBins> heads_{};
};

}  // namespace cuda_allocator
