// A request that the cache could not serve at once. It takes the steps of policy/miss_order.h, and never waits for the
// GPU: where a step needs to, the miss hands the fences to its caller and goes on when it is next advanced.
#pragma once

#include "core/growth.h"

namespace cuda_allocator {

class Miss {
 public:
  // A block; or else fences to wait for; or neither, if memory is short.
  struct Outcome {
    Block* block = nullptr;
    std::vector<Fence> fences;
  };

  // Throws PoolClosed, or OutOfMemory if the request is over the limit whatever is given back.
  Miss(Guarded<PoolState>& state, Releaser& releaser, PoolOwner& owner, Bytes bytes,
       const std::shared_ptr<Stream>& stream, const Extras& extras = {});
  ~Miss();
  Miss(const Miss&) = delete;
  Miss& operator=(const Miss&) = delete;

  Outcome advance();

 private:
  static Request begin(PoolState& state, Bytes bytes, const std::shared_ptr<Stream>& stream, const Extras& extras);

  // Each of these is a step. One that returns fences is run again afterwards, with `waited_` set.
  Outcome runStep();
  Block* useFinished();
  Block* useMemoryOfGraphs();
  Block* useIdleStreams();
  Block* useBusyStreams();
  Block* grow();
  Outcome growMakingRoom(Growth::Effort effort);
  Outcome takeFromOtherPools();
  Outcome waitForPending();
  Outcome releaseEverything();

  Block* takeAvailable(unsigned probes);
  bool adoptBehind(const std::vector<Fence>& fences, std::size_t entries);
  void finishRestart();
  std::vector<Fence> clearObstacles();
  void endGrowth();
  bool worthStartingOver();

  Guarded<PoolState>& state_;
  Releaser& releaser_;
  PoolOwner& owner_;
  Request request_;
  std::optional<Growth> growth_;
  std::size_t step_ = 0;
  bool waited_ = false;
  bool obstructed_ = false;  // as Growth::obstructed()
  unsigned obstructions_ = 0;
  Bytes deviceShortfall_ = 0;  // when growth last failed
  unsigned triesOfOtherPools_ = 0;
  unsigned restarts_ = 0;
  std::optional<std::uint64_t> aloneSince_;  // the process's count of misses, unless another was running
};

}  // namespace cuda_allocator
