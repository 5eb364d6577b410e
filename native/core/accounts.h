// A pool's counters and limits.
#pragma once

#include <algorithm>

#include "core/blocks/block.h"
#include "core/support/settings.h"

namespace cuda_allocator {

enum class FreeCause : std::uint8_t {
  Explicit,   // the user named this buffer, and so vouches that its streams are alive
  Unvouched,  // the same, but the stream that it was allocated on may be gone
  Swept,      // with everything else, as at a worker's exit
  Collected,  // found unreachable
  Shrunk,     // the end of a resizable buffer, which was counted as a block of its own for a moment
};

struct Accounts {
  Counters count;
  Bytes maxCached = kLargestSize;
  // Not in `count`: beside allocatedBytes, compilers update both as one vector, which stalls the next load.
  Bytes requestedBytes = 0;
  Bytes peakRequestedBytes = 0;
  Bytes leavingBytes = 0;   // the part of pendingBytes that is bound for the driver
  Bytes blockedBytes = 0;   // the part that would be, but that another process has open
  Bytes askedOfDriver = 0;  // in calls that have not yet returned
  Bytes releasedBytes = 0;  // over the pool's life
  Bytes absentBytes = 0;    // the part of reservedBytes in displaced handles that the driver has not granted
  // Blocks that their users have freed, but whose memory something else still has. They are reported as pending.
  struct {
    std::uint64_t blocks = 0;
    Bytes requested = 0;
    Bytes size = 0;
  } deferred;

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
    if (cause == FreeCause::Shrunk) {
      count.allocs--;
    } else {
      (cause == FreeCause::Collected ? count.collected : count.frees)++;
    }
    requestedBytes -= block.requested();
    count.allocatedBytes -= block.size;
  }
  void setDeferred(const Block& block, bool isDeferred) noexcept {
    const auto change = [&](std::uint64_t& total, std::uint64_t by) { isDeferred ? total += by : total -= by; };
    change(deferred.blocks, 1);
    change(deferred.requested, block.requested());
    change(deferred.size, block.size);
  }
  void resized(Bytes oldRequest, Bytes oldSize, const Block& block) noexcept {
    peakRequestedBytes = std::max(peakRequestedBytes, requestedBytes += block.requested() - oldRequest);
    count.peakAllocatedBytes = std::max(count.peakAllocatedBytes, count.allocatedBytes += block.size - oldSize);
  }
  void reserved(Bytes size) noexcept {
    addAbsent(size);
    returned(size);
  }
  void addAbsent(Bytes size) noexcept {
    count.reservedBytes += size;
    absentBytes += size;
  }
  void returned(Bytes size) noexcept {
    count.driverAllocs++;
    absentBytes -= size;
    count.peakReservedBytes = std::max(count.peakReservedBytes, grantedBytes());
  }
  void leaving(Bytes size) noexcept {
    count.pendingBytes += size;
    leavingBytes += size;
  }
  void released(Bytes size) noexcept {
    count.driverFrees++;
    releasedBytes += size;
    absentBytes += size;
    dropAbsent(size);
  }
  void dropAbsent(Bytes size) noexcept {
    count.pendingBytes -= size;
    count.reservedBytes -= size;
    leavingBytes -= size;
    absentBytes -= size;
  }
  void resetPeaks() noexcept {
    peakRequestedBytes = requestedBytes;
    count.peakAllocatedBytes = count.allocatedBytes;
    count.peakReservedBytes = grantedBytes();
  }

  std::uint64_t liveBlocks() const { return count.allocs - count.frees - count.collected; }
  Bytes grantedBytes() const { return count.reservedBytes - absentBytes; }
  Bytes held() const { return count.reservedBytes - count.pendingBytes; }
  // How far the pool is over its limit or over maxCached.
  Bytes excess() const { return minusOrZero(held(), std::min(count.limitBytes, count.allocatedBytes + maxCached)); }
  // How much more may be reserved, if the device can hold `deviceRoom` of ours in all.
  Bytes room(Bytes deviceRoom) const {
    return minusOrZero(std::min(count.limitBytes, deviceRoom), count.reservedBytes + askedOfDriver);
  }

  Counters report(Bytes releasable) const {
    Counters counters = count;
    counters.requestedBytes = requestedBytes - deferred.requested;
    counters.peakRequestedBytes = peakRequestedBytes;
    // These count only memory that is on the device, so all are zero while the pool sleeps.
    counters.reservedBytes = grantedBytes();
    counters.allocatedBytes = std::min(count.allocatedBytes - deferred.size, counters.reservedBytes);
    const Bytes idle = counters.reservedBytes - counters.allocatedBytes;
    counters.pendingBytes = std::min(count.pendingBytes + deferred.size, idle);
    counters.cachedBytes = idle - counters.pendingBytes;
    counters.releasableBytes = std::min(releasable, idle);
    counters.liveBuffers = liveBlocks() - deferred.blocks;
    counters.frees += deferred.blocks;
    counters.cacheHits = count.allocs - count.cacheMisses;
    return counters;
  }
};

}  // namespace cuda_allocator
