// A request that the cache could not serve at once. It looks for memory from the cheapest place to the dearest, and
// waits for the GPU only when memory is short.
#pragma once

#include "core/grow/growth.h"
#include "core/grow/reuse.h"

namespace cuda_allocator {

class Miss {
 public:
  // Throws PoolClosed, or OutOfMemory if the request is over the limit whatever is given back.
  Miss(Guarded<PoolState>& state, Releaser& releaser, PoolOwner& owner, Bytes bytes,
       const std::shared_ptr<Stream>& stream, const Extras& extras = {});
  ~Miss();
  Miss(const Miss&) = delete;
  Miss& operator=(const Miss&) = delete;

  // Null if memory is short.
  Block* serve();

 private:
  static Request begin(PoolState& state, Bytes bytes, const std::shared_ptr<Stream>& stream, const Extras& extras);

  Block* serveWithRoom();
  Block* serveInShortage();
  void tidyUp();
  Block* useBusyStreams();
  Block* takeFromOtherPools();
  void evict(PoolState& state, Bytes wanted);
  void releaseEverything();
  Block* grow(Effort effort);
  bool makeRoom(const Growth& growth);
  void clearObstacles();
  bool worthStartingOver();

  Guarded<PoolState>& state_;
  Releaser& releaser_;
  PoolOwner& owner_;
  Request request_;
  Reuse reuse_{state_, releaser_, request_};
  Bytes deviceShortfall_ = 0;  // when growth last failed
  unsigned restarts_ = 0;
  std::optional<std::uint64_t> aloneSince_;  // the process's count of misses, unless another was running
};

}  // namespace cuda_allocator
