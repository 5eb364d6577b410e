// Takes the memory from under live blocks and puts it back, for compact(), sleep() and wake().
// Each driver call that succeeds is noted in the handle's Displacement, so after a failure the work can go on from
// there, or the handle can be evicted like any other. A pool runs one relocation at a time.
#pragma once

#include "core/release/releaser.h"

namespace cuda_allocator {

// The parts of `live`, which is in address order, that lie in this part of a backing: at home, and in its aliases.
std::vector<Extent> liveBytesOf(const Backing& backing, Extent part, const std::vector<Extent>& live);
// The addresses of the live blocks, which for a stitched one are in its alias.
std::vector<Extent> liveExtents(const PoolState& state);

class Relocation {
 public:
  static constexpr Extent kEverywhere{0, ~Bytes{0}};

  // Throws PoolClosed. It counts as a miss, so the pool keeps its device and blocks may be claimed.
  Relocation(Guarded<PoolState>& state, Releaser& releaser, PoolOwner& owner);
  ~Relocation() { state.lock()->misses--; }
  Relocation(const Relocation&) = delete;
  Relocation& operator=(const Relocation&) = delete;

  // Copies these bytes, which no work may be using, to the host.
  std::unique_ptr<Displacement> save(const std::vector<Extent>& live);
  // Marks a handle as displaced, and begins to copy those of its bytes to the host: pinned memory, while there is any.
  void startSaving(const Backing& backing, const std::vector<Extent>& live);
  // Waits for that, and then unmaps and releases the handle.
  void finishSaving(const Backing& backing);
  // Of a handle that is not to be evicted meanwhile. restore() maps them again.
  void unmapAliases(const Backing& backing);
  // Unmaps and releases every displaced handle.
  void releaseDisplaced();
  // Gives every displaced handle its memory and its bytes again, and marks the pool awake. If it throws, all of them
  // are still displaced.
  void restoreDisplaced(Extent within = kEverywhere);
  // The same for one handle, which stays marked as displaced. Its bytes may still be on their way.
  void restore(const Backing& backing);
  // Tries restoreDisplaced() a few times. If it still throws, the pool refuses work until a later call succeeds.
  void restoreOrRefuseWork(Extent within = kEverywhere);
  // Has the process's other pools give back this much, waiting for their work. Returns whether any of them gave.
  bool takeFromOtherPools(Bytes wanted);

  // Calls `visit` with each mapped or displaced handle's backing, which is not evicted meanwhile.
  void forEachBacking(const std::function<void(const Backing&)>& visit, Extent within = kEverywhere);

  Guarded<PoolState>& state;
  Releaser& releaser;
  const std::shared_ptr<Device> device;

 private:
  void release(const Backing& backing);
  MemoryHandle createMakingRoom(Bytes size);
  void copy(Displacement& displaced, const std::vector<Displacement::Saved>& parts, bool toDevice);
  void finishCopy(Displacement& displaced);

  PoolOwner& owner_;
  Memory* memory_ = nullptr;        // the device's, with the pool's peers
  std::shared_ptr<Stream> stream_;  // for the copies, so that the next handle is mapped while one runs
  bool mayPin_ = device->traits().handlesKeepBytes;
};

}  // namespace cuda_allocator
