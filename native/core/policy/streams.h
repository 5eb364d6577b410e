// How far a miss looks in other streams' caches before the pool grows.
#pragma once

#include <algorithm>

#include "core/blocks/lanes.h"
#include "core/policy/situation.h"
#include "core/streams/stream.h"

namespace cuda_allocator::policy {

// Every search may ask this many streams.
inline constexpr std::size_t kStreamsPerMiss = 8;

// A search goes on for as long as it pays: a stream that is idle costs little, and the bytes that it gives earn more
// tries. So its cost follows the size of the request, and not the number of streams.
class StreamSearch {
 public:
  explicit StreamSearch(Bytes size) : enough_(2 * std::max(size, kSmallestPage)) {}

  bool goesOn() const { return credit_ > 0 && (asked_ < kAskedForAFit || gained_ < enough_); }
  void noteAnswer(bool idle, Bytes gained) {
    asked_++;
    gained_ += gained;
    credit_ =
        std::min(kCredit, minusOrZero(credit_ + (gained / kBytesPerCredit), idle ? 1 : kCredit / kStreamsPerMiss));
  }

 private:
  static constexpr std::size_t kAskedForAFit = 64;  // as scattered bytes are of no use to a request
  static constexpr Bytes kCredit = 32;
  static constexpr Bytes kBytesPerCredit = 256 * kKiB;

  const Bytes enough_;
  std::size_t asked_ = 0;
  Bytes gained_ = 0;
  Bytes credit_ = kCredit;
};

// A stream places its blocks best when it has all the clean memory, merged with its own. A pool's only stream takes it
// all. So does a model's run, which gives it back at its end, until two runs have been seen to overlap.
inline bool takesAllClean(const Lanes& lanes, const Lane& lane, const History& history) {
  return lanes.isOnlyUser(lane) || (lane.stream && lane.stream->transient() && !history.runsOverlap);
}

// A stream with this many live blocks is likely to use the rest of a new handle or segment too.
inline bool keepsRestOfGrowth(const Lane& lane) { return lane.liveBlocks >= 8 && !lane.forGraphs; }

inline bool hasManyStreams(const Lanes& lanes) { return lanes.namedCount() > 2 * kStreamsPerMiss; }

// A stream with no live block is between two jobs. If its cache does not suit the next, it gives that up before it
// takes any other memory, or else each stream would come to keep a block of every size. Giving up every class
// costs it a fence for each job, which a few streams' leftovers are not worth.
inline bool givesUpOwnCache(const Lanes& lanes, const Lane& lane, SizeClass unfit) {
  if (lane.liveBlocks != 0 || lane.forGraphs) return false;
  return hasManyStreams(lanes) ? lane.hasFree() : unfit <= SizeClass::Whole && !lane.index(unfit).empty();
}

// Whether busy streams give up their caches too, to be shared once their present work is done. A stream that is never
// idle would otherwise keep its cache for ever. It costs them a miss each, so it waits until the pool is well over its
// demand.
inline bool takesFromBusyStreams(Bytes size, Bytes reserved, const History& history) {
  return reserved + size > std::max(32 * kMiB, history.demand + (history.demand / 8));
}

// When memory is short, a miss makes its stream wait for others. It takes twice as many each time, so that few are
// tied to it needlessly.
inline std::size_t busyStreamsToFollow(unsigned round) { return kStreamsPerMiss << round; }

}  // namespace cuda_allocator::policy
