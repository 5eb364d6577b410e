// A pool's counters and limits.
#pragma once

#include <algorithm>

#include "core/blocks/block.h"
#include "core/support/settings.h"

namespace cuda_allocator {

enum class FreeCause : std::uint8_t {
  Explicit,   // the user named this buffer, and so vouches that its streams are alive
  Swept,      // with everything else, as at a worker's exit
  Collected,  // found unreachable
};

struct Accounts {
  Counters count;
  Bytes maxCached = kLargestSize;
  // Not in `count`: beside allocatedBytes, compilers update both as one vector, which stalls the next load.
  Bytes requestedBytes = 0;
  Bytes peakRequestedBytes = 0;
  Bytes leavingBytes = 0;   // the part of pendingBytes that is bound for the driver
  Bytes askedOfDriver = 0;  // in calls that have not yet returned
  Bytes releasedBytes = 0;  // over the pool's life

  void setLimits(const Settings& settings, const MemoryTraits& traits) {
    const Limit& limit = settings.limit;
    Bytes bytes = limit.share > 0 ? static_cast<Bytes>(limit.share * static_cast<double>(traits.total)) : limit.bytes;
    // A driver that overcommits would spill to host memory without a word, so the device's size is a limit too.
    if (bytes == kUnlimited || !traits.lazy) bytes = std::min(bytes, traits.total);
    count.limitBytes = std::min(bytes, kLargestSize / 2);
    maxCached = std::min(settings.maxCached, kLargestSize);
  }

  void allocated(const Block& block) noexcept {
    count.allocs++;
    peakRequestedBytes = std::max(peakRequestedBytes, requestedBytes += block.requested());
    count.peakAllocatedBytes = std::max(count.peakAllocatedBytes, count.allocatedBytes += block.size);
  }
  void freed(const Block& block, FreeCause cause) noexcept {
    (cause == FreeCause::Collected ? count.collected : count.frees)++;
    requestedBytes -= block.requested();
    count.allocatedBytes -= block.size;
  }
  void reserved(Bytes size) noexcept {
    count.driverAllocs++;
    count.peakReservedBytes = std::max(count.peakReservedBytes, count.reservedBytes += size);
  }
  void leaving(Bytes size) noexcept {
    count.pendingBytes += size;
    leavingBytes += size;
  }
  void released(Bytes size) noexcept {
    count.driverFrees++;
    count.pendingBytes -= size;
    count.reservedBytes -= size;
    leavingBytes -= size;
    releasedBytes += size;
  }
  void resetPeaks() noexcept {
    peakRequestedBytes = requestedBytes;
    count.peakAllocatedBytes = count.allocatedBytes;
    count.peakReservedBytes = count.reservedBytes;
  }

  std::uint64_t liveBlocks() const { return count.allocs - count.frees - count.collected; }
  Bytes held() const { return count.reservedBytes - count.pendingBytes; }
  // How far the pool is over its limit or over maxCached.
  Bytes excess() const { return minusOrZero(held(), std::min(count.limitBytes, count.allocatedBytes + maxCached)); }
  // How much more may be reserved, if the device can hold `deviceRoom` of ours in all.
  Bytes room(Bytes deviceRoom) const {
    return minusOrZero(std::min(count.limitBytes, deviceRoom), count.reservedBytes + askedOfDriver);
  }

  Counters report(Bytes releasable) const {
    Counters counters = count;
    counters.requestedBytes = requestedBytes;
    counters.peakRequestedBytes = peakRequestedBytes;
    counters.cachedBytes = held() - count.allocatedBytes;
    counters.releasableBytes = releasable;
    counters.liveBuffers = liveBlocks();
    counters.cacheHits = count.allocs - count.cacheMisses;
    return counters;
  }
};

}  // namespace cuda_allocator
