// Retaining pools for native callers' graphs. What each holds is lent to it from its default pool's limit.
// Every call is thread-safe.
#pragma once

#include <map>

#include "runtime/managed_pool.h"

namespace cuda_allocator {

class GraphPools {
 public:
  using Id = std::uint64_t;

  Id create(ManagedPool& defaultPool);
  // These two throw std::out_of_range for a pool that is unknown or released.
  PoolPtr find(Id id);
  void release(Id id);

  // Allocates from a graph pool, within what the default pool's live memory leaves of its limit.
  Block* allocate(ManagedPool& pool, ManagedPool& defaultPool, Bytes bytes, const std::shared_ptr<Stream>& stream);
  // For a buffer of a graph pool.
  void free(const Buffer& buffer, FreeCause cause);

  bool anyToGiveBack();
  // Waits for the device and its peers, as nothing tells us on which streams a graph was replayed, and then gives back
  // the idle memory of released pools. Returns its size. Calls must not overlap.
  Bytes giveBack();

  // Adds the counters of the device's graph pools.
  void addCounters(int device, Counters& total);
  void resetPeaks(int device);

 private:
  struct Entry {
    PoolPtr pool;
    bool released = false;
    bool toGiveBack = false;
    std::vector<Block*> freed;  // since the release; they stay live until giveBack()
  };

  Entry& unreleased(Id id);
  void updateLent(ManagedPool& lender);
  Bytes giveBack(Entry& entry, std::size_t freed);

  std::mutex mutex_;
  std::map<Id, Entry> entries_;
  Id lastId_ = 0;
};

}  // namespace cuda_allocator
