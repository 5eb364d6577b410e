// A pool's counters and limits. Each method is one event, and changes every figure that the event affects.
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

class Accounts {
 public:
  // Its limitBytes is what is left after lending.
  const Counters& count() const { return count_; }
  Bytes maxCached() const { return maxCached_; }
  Bytes requestedBytes() const { return requested_; }
  // The part of pendingBytes that is bound for the driver.
  Bytes leavingBytes() const { return leaving_; }
  // The part that would be, but that another process has open.
  Bytes blockedBytes() const { return blocked_; }
  // In calls that have not yet returned.
  Bytes askedOfDriver() const { return askedOfDriver_; }
  // Over the pool's life.
  Bytes releasedBytes() const { return released_; }
  // The part of reservedBytes in displaced handles that the driver has not granted.
  Bytes absentBytes() const { return absent_; }
  // The part of the limit that other pools are using.
  Bytes lentBytes() const { return lent_; }
  // Of every sleep and wake.
  std::chrono::nanoseconds swapTime() const { return swapTime_; }
  std::chrono::nanoseconds lastWakeTime() const { return lastWakeTime_; }
  std::uint64_t liveBlocks() const { return count_.allocs - endedBlocks(); }
  std::uint64_t endedBlocks() const { return count_.frees + count_.collected; }
  Bytes grantedBytes() const { return count_.reservedBytes - absent_; }
  Bytes held() const { return count_.reservedBytes - count_.pendingBytes; }
  // How far the pool is over its limit or over maxCached.
  Bytes excess() const { return minusOrZero(held(), std::min(count_.limitBytes, count_.allocatedBytes + maxCached_)); }
  // How much more may be reserved, if the device can hold `deviceRoom` of ours in all.
  Bytes room(Bytes deviceRoom) const {
    return minusOrZero(std::min(count_.limitBytes, deviceRoom), count_.reservedBytes + askedOfDriver_);
  }

  void setLimits(const Limit& limit, Bytes maxCached, const MemoryTraits& traits) noexcept {
    Bytes bytes = limit.share > 0 ? static_cast<Bytes>(limit.share * static_cast<double>(traits.total)) : limit.bytes;
    // A driver that overcommits would spill to host memory without a word, so the device's size is a limit too.
    if (bytes == kUnlimited || !traits.lazy) bytes = std::min(bytes, traits.total);
    wholeLimit_ = std::min(bytes, kLargestSize / 2);
    maxCached_ = std::min(maxCached, kLargestSize);
    setLent(lent_);
  }
  void setLent(Bytes lent) noexcept { count_.limitBytes = minusOrZero(wholeLimit_, lent_ = lent); }

  // Live blocks.
  void allocated(const Block& block) noexcept {
    count_.allocs++;
    resized(0, 0, block);
  }
  void freed(const Block& block, FreeCause cause) noexcept {
    if (cause == FreeCause::Shrunk) {
      count_.allocs--;
    } else {
      (cause == FreeCause::Collected ? count_.collected : count_.frees)++;
    }
    requested_ -= block.requested();
    count_.allocatedBytes -= block.size;
  }
  void resized(Bytes oldRequest, Bytes oldSize, const Block& block) noexcept {
    peakRequested_ = std::max(peakRequested_, requested_ += block.requested() - oldRequest);
    count_.peakAllocatedBytes = std::max(count_.peakAllocatedBytes, count_.allocatedBytes += block.size - oldSize);
  }
  void splitLive() noexcept { count_.allocs++; }
  void joinedLive() noexcept { count_.allocs--; }
  void setDeferred(const Block& block, bool isDeferred) noexcept {
    const auto change = [&](std::uint64_t& total, std::uint64_t by) { isDeferred ? total += by : total -= by; };
    change(deferred_.blocks, 1);
    change(deferred_.requested, block.requested());
    change(deferred_.size, block.size);
  }

  // Memory from the driver. A call is asked for, and then answered.
  void ask(Bytes size) noexcept { askedOfDriver_ += size; }
  void answered(Bytes size) noexcept { askedOfDriver_ -= size; }
  void reserved(Bytes size) noexcept {
    addAbsent(size);
    returned(size);
  }
  void addAbsent(Bytes size) noexcept {
    count_.reservedBytes += size;
    absent_ += size;
  }
  void returned(Bytes size) noexcept {
    count_.driverAllocs++;
    absent_ -= size;
    count_.peakReservedBytes = std::max(count_.peakReservedBytes, grantedBytes());
  }
  void mapped() noexcept { count_.driverAllocs++; }

  // Pending memory, and memory to the driver.
  void awaitingReuse(Bytes size) noexcept { count_.pendingBytes += size; }
  void reusable(Bytes size) noexcept { count_.pendingBytes -= size; }
  void leaving(Bytes size) noexcept {
    count_.pendingBytes += size;
    leaving_ += size;
  }
  void setBlocked(Bytes size, bool blocked) noexcept {
    (blocked ? leaving_ : blocked_) -= size;
    (blocked ? blocked_ : leaving_) += size;
  }
  void unmapped() noexcept { count_.driverFrees++; }
  void displaced(Bytes size) noexcept {
    count_.driverFrees++;
    absent_ += size;
  }
  void released(Bytes size) noexcept {
    released_ += size;
    displaced(size);
    dropAbsent(size);
  }
  void dropAbsent(Bytes size) noexcept {
    count_.pendingBytes -= size;
    count_.reservedBytes -= size;
    leaving_ -= size;
    absent_ -= size;
  }

  void countSwap(bool toDevice, std::chrono::nanoseconds took) noexcept {
    (toDevice ? count_.wakes : count_.sleeps)++;
    swapTime_ += took;
    if (toDevice) lastWakeTime_ = took;
  }
  void countMiss() noexcept { count_.cacheMisses++; }
  void countRetry() noexcept { count_.retries++; }
  void countOutOfMemory() noexcept { count_.ooms++; }
  void countForcedCollection() noexcept { count_.forcedCollections++; }
  void resetPeaks() noexcept {
    peakRequested_ = requested_;
    count_.peakAllocatedBytes = count_.allocatedBytes;
    count_.peakReservedBytes = grantedBytes();
  }

  Counters report(Bytes releasable) const {
    Counters counters = count_;
    counters.limitBytes = wholeLimit_;
    counters.requestedBytes = requested_ - deferred_.requested;
    counters.peakRequestedBytes = peakRequested_;
    // These count only memory that is on the device, so all are zero while the pool sleeps.
    counters.reservedBytes = grantedBytes();
    counters.allocatedBytes = std::min(count_.allocatedBytes - deferred_.size, counters.reservedBytes);
    const Bytes idle = counters.reservedBytes - counters.allocatedBytes;
    counters.pendingBytes = std::min(count_.pendingBytes + deferred_.size, idle);
    counters.cachedBytes = idle - counters.pendingBytes;
    counters.releasableBytes = std::min(releasable, idle);
    counters.liveBuffers = liveBlocks() - deferred_.blocks;
    counters.frees += deferred_.blocks;
    counters.cacheHits = count_.allocs - count_.cacheMisses;
    return counters;
  }

 private:
  Counters count_;
  Bytes maxCached_ = kLargestSize;
  // Not in `count_`: beside allocatedBytes, compilers update both as one vector, which stalls the next load.
  Bytes requested_ = 0;
  Bytes peakRequested_ = 0;
  Bytes leaving_ = 0;
  Bytes blocked_ = 0;
  Bytes askedOfDriver_ = 0;
  Bytes released_ = 0;
  Bytes absent_ = 0;
  Bytes wholeLimit_ = 0;
  Bytes lent_ = 0;
  std::chrono::nanoseconds swapTime_{};
  std::chrono::nanoseconds lastWakeTime_{};
  // Blocks that their users have freed, but whose memory something else still has. They are reported as pending.
  struct {
    std::uint64_t blocks = 0;
    Bytes requested = 0;
    Bytes size = 0;
  } deferred_;
};

}  // namespace cuda_allocator
