// Which class a request is in, and which cached block it gets.
#pragma once

#include "core/blocks/lane.h"
#include "core/support/settings.h"

namespace cuda_allocator::policy {

inline constexpr Bytes kLargestSmallRequest = kMiB;
// A live block keeps the whole of each handle that it touches. So requests of very different sizes are kept apart, and
// each class has a largest handle (see growth.cpp): a buffer that outlives its neighbours then keeps little idle.
inline constexpr Bytes kLargestMediumRequest = 32 * kMiB;

struct Thresholds {
  Bytes largestMedium = 0;
  Bytes split = kUnlimited;
  Bytes recycle = kUnlimited;
};

// Segments cannot be stitched, so only there does cutting up a large block strand memory.
inline Thresholds thresholdsFor(const Settings& settings, bool virtualMemory) {
  return {virtualMemory ? kLargestMediumRequest : 0,
          settings.splitThreshold.value_or(virtualMemory ? kUnlimited : 512 * kMiB), settings.recycleThreshold};
}

inline SizeClass classify(Bytes bytes, const Thresholds& thresholds) {
  if (bytes <= kLargestSmallRequest) return bytes == 0 ? SizeClass::Empty : SizeClass::Small;
  if (bytes >= thresholds.recycle || bytes > kLargestSize) return SizeClass::Recycled;
  if (bytes >= thresholds.split) return SizeClass::Whole;
  return bytes <= thresholds.largestMedium ? SizeClass::Medium : SizeClass::Large;
}

// What lives long is packed by itself, whatever its size, so that it keeps none of the memory that comes and goes.
inline SizeClass classifyLasting(Bytes bytes, const Thresholds& thresholds) {
  const SizeClass sizeClass = classify(bytes, thresholds);
  return thresholds.largestMedium > 0 && sizeClass <= SizeClass::Large ? SizeClass::Lasting : sizeClass;
}

inline bool growsInRange(SizeClass sizeClass, bool virtualMemory) {
  return sizeClass == SizeClass::Resizable || (virtualMemory && sizeClass <= SizeClass::Large);
}

// The memory that a request may use. Handles that are small enough for a medium request are small enough for a large
// one. As a last resort any will do, although a small buffer then keeps a large handle or segment from going back.
inline SizeClasses usableBy(SizeClass request, bool lastResort = false) {
  using enum SizeClass;
  if (request == Resizable || request > Large) return {};
  if (lastResort) return {Small, Lasting, Medium, Large};
  return request == Large ? SizeClasses{Medium, Large} : SizeClasses{request};
}

// A page of their own for small requests would be a good part of a tiny model's memory.
inline bool fillsGapsInWeights(SizeClass request, Bytes held) {
  return request == SizeClass::Small && held <= 8 * kMiB;
}

// The smallest block that fits. A whole block is not split, so it serves only a request that wastes at most an eighth.
CUDA_ALLOCATOR_INLINE inline Block* findFit(const Lane& lane, SizeClass sizeClass, Bytes size, unsigned probes) {
  if (sizeClass >= SizeClass::Recycled) return nullptr;
  Block* fit = lane.index(sizeClass).find(size, probes);
  if (!fit && sizeClass == SizeClass::Large) return lane.index(SizeClass::Medium).find(size, probes);
  return fit && sizeClass == SizeClass::Whole && fit->size - size > fit->size / 8 ? nullptr : fit;
}

}  // namespace cuda_allocator::policy
