// The ways in which a miss serves a request from memory that the pool already has. Each returns the block, or null.
#pragma once

#include "core/grow/request.h"
#include "core/release/releaser.h"

namespace cuda_allocator {

class Reuse {
 public:
  Reuse(Guarded<PoolState>& state, Releaser& releaser, Request& request)
      : state_(state), releaser_(releaser), request_(request) {}

  // This stream's cache and clean memory, with the pending blocks that wait only for this stream.
  Block* fromOwnAndClean();
  // Pending memory whose work has finished.
  Block* fromFinishedWork();
  // What earlier captures have had, for a request during a capture.
  Block* fromGraphs();
  // The caches of streams that have no work left. All of such a cache becomes clean, for any stream to take.
  Block* fromIdleStreams();

  // Whatever another thread has made clean since the last look.
  Block* fromNewlyClean();

  // What a tiny model's weights have left of their pages.
  Block* fromGapsInWeights();

  // These are for a shortage. They put all clean memory into this stream's lane, where it merges.
  Block* fromAnyFit();
  Block* fromOtherClasses();
  // Makes this stream wait for others, and takes their caches. Returns false once there are no more to take.
  bool followBusyStreams(unsigned round);

 private:
  struct OtherCache {
    Fence fence;  // that its memory waits for; it has no stream if there is no such cache
    bool wantedEvenIfBusy = false;
  };

  OtherCache nextOtherCache(std::optional<SizeClass> sizeClass);
  Block* takeFit();
  void adoptBehind(const std::vector<Fence>& fences, std::size_t entries);

  Guarded<PoolState>& state_;
  Releaser& releaser_;
  Request& request_;
};

}  // namespace cuda_allocator
