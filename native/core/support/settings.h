// What a user can set on a pool, and what a pool reports back.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "backend/backend.h"

namespace cuda_allocator {

inline constexpr Bytes kUnlimited = ~Bytes{0};

enum class VirtualMemory : std::uint8_t { Auto, Required, Off };

struct Limit {
  Bytes bytes = kUnlimited;
  double share = 0;  // of the device; used in place of `bytes` when above 0
};

struct Settings {
  std::optional<Bytes> splitThreshold;  // by default it depends on whether virtual memory works
  Bytes recycleThreshold = kUnlimited;
  Limit limit;
  Bytes maxCached = kUnlimited;
  Bytes headroom = 0;
  std::chrono::microseconds idleTimeout{0};
  // With this the pool sleeps and wakes by itself. It sleeps after that long unused, or when another pool is short.
  std::optional<std::chrono::microseconds> sleepAfter;
  VirtualMemory virtualMemory = VirtualMemory::Auto;
  bool retain = false;  // read once, when the pool is made
};

#define CUDA_ALLOCATOR_COUNTERS(X) \
  X(requestedBytes)                \
  X(allocatedBytes)                \
  X(cachedBytes)                   \
  X(pendingBytes)                  \
  X(reservedBytes)                 \
  X(releasableBytes)               \
  X(peakRequestedBytes)            \
  X(peakAllocatedBytes)            \
  X(peakReservedBytes)             \
  X(limitBytes)                    \
  X(liveBuffers)                   \
  X(allocs)                        \
  X(frees)                         \
  X(collected)                     \
  X(cacheHits)                     \
  X(cacheMisses)                   \
  X(driverAllocs)                  \
  X(driverFrees)                   \
  X(retries)                       \
  X(ooms)                          \
  X(forcedCollections)             \
  X(sleeps)                        \
  X(wakes)

struct Counters {
#define CUDA_ALLOCATOR_FIELD(name) std::uint64_t name = 0;
  CUDA_ALLOCATOR_COUNTERS(CUDA_ALLOCATOR_FIELD)
#undef CUDA_ALLOCATOR_FIELD
};

struct Stats : Counters {
  bool virtualMemory = false;
  std::string fallbackReason;  // why not virtual memory, when it was wanted
  Bytes splitThreshold = kUnlimited;
  Bytes recycleThreshold = kUnlimited;
  Bytes totalBytes = 0;
  bool asleep = false;
  std::chrono::duration<double, std::milli> swapTime{};
};

}  // namespace cuda_allocator
