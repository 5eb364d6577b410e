// Which class a request is in, and which cached block it gets.
#pragma once

#include "core/blocks/lane.h"
#include "core/support/settings.h"

namespace cuda_allocator::policy {

inline constexpr Bytes kLargestSmallRequest = kMiB;

struct Thresholds {
  Bytes split = kUnlimited;
  Bytes recycle = kUnlimited;
};

// Segments cannot move, so only there does cutting up a large block strand memory.
inline Thresholds thresholdsFor(const Settings& settings, bool virtualMemory) {
  return {settings.splitThreshold.value_or(virtualMemory ? kUnlimited : 512 * kMiB), settings.recycleThreshold};
}

inline SizeClass classify(Bytes bytes, const Thresholds& thresholds) {
  if (bytes <= kLargestSmallRequest) return bytes == 0 ? SizeClass::Empty : SizeClass::Small;
  if (bytes >= thresholds.recycle || bytes > kLargestSize) return SizeClass::Recycled;
  return bytes >= thresholds.split ? SizeClass::Whole : SizeClass::Large;
}

// The smallest block that fits. A whole block is not split, so it serves only a request that wastes at most an eighth.
CUDA_ALLOCATOR_INLINE inline Block* findFit(const Lane& lane, SizeClass sizeClass, Bytes size, unsigned probes) {
  if (sizeClass >= SizeClass::Recycled) return nullptr;
  Block* fit = lane.index(sizeClass).find(size, probes);
  return fit && sizeClass == SizeClass::Whole && fit->size - size > fit->size / 8 ? nullptr : fit;
}

}  // namespace cuda_allocator::policy
