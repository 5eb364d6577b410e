#include "core/relocate/sleep.h"

#include "core/relocate/compaction.h"
#include "core/state/headroom.h"
#include "core/support/errors.h"

namespace cuda_allocator {
namespace {

// The driver is the judge of what fits on the device, but it knows neither the limit nor the headroom.
void makeRoomToWake(Relocation& relocation) {
  Bytes needed = 0;
  {
    const auto state = relocation.state.lock();
    needed = state->accounts.held();
    if (needed > state->accounts.count().limitBytes) throw OutOfMemory();
    if (needed == 0 || state->settings.headroom == 0) return;
  }
  for (;;) {
    const DeviceRoom room = measureDeviceRoom(relocation.state, *relocation.device);
    if (needed <= room.most) return;
    if (!relocation.takeFromOtherPools(needed - room.most + room.deficit)) throw OutOfMemory();
  }
}

}  // namespace

void checkCanSleep(const PoolState& state) {
  if (state.retaining) throw WrongState("A retaining allocator cannot sleep, as it keeps its memory until close()");
  if (!state.virtualMemory) throw WrongState("sleep() needs virtual memory, which this allocator does not use");
  if (state.unwatched > 0) {
    throw WrongState(
        "A session in a thread that never called attach() has memory in this allocator, and may be running. Give the "
        "options to attach(ort, options) in that thread before it creates the session.");
  }
  state.layout.nodes.forEachInUse([&](const Block& block) {
    if (block.state != BlockState::Live || block.size == 0 || state.ranges.contains(block.address)) return;
    throw WrongState(
        "sleep() needs virtual memory, and a buffer that is shareable, or reached splitThreshold or recycleThreshold, "
        "is outside it");
  });
}

void waitUntilUnused(Relocation& relocation) {
  relocation.state.waitUntil([](const PoolState& state) { return state.misses == 1 && state.accesses == 0; });
  checkCanSleep(*relocation.state.lock());
  if (relocation.device->hasContext() && !waitForDevices(usersOf(relocation.state))) throw captureError();
}

void moveToHost(Relocation& relocation) {
  const std::vector<Extent> live = liveExtents(*relocation.state.lock());
  // Every copy is begun before any handle goes, so running out of host memory never costs the pool its place.
  relocation.forEachBacking([&](const Backing& backing) {
    if (relocation.state.lock()->backings.all().at(backing.address).handle->isBeingUnmapped()) {
      if (const std::exception_ptr refusal = relocation.releaser.lastRefusal()) std::rethrow_exception(refusal);
      throw WrongState("sleep() cannot tell whether work still uses the address of a freed buffer");
    }
    if (const Displacement* displaced = backing.handle->displaced.get()) {
      if (displaced->filled) return;
      relocation.restore(backing);  // an interrupted call left the only copy of its bytes in the handle
    }
    relocation.startSaving(backing, liveBytesOf(backing, {backing.address, backing.size}, live));
  });
  relocation.forEachBacking([&](const Backing& backing) { relocation.finishSaving(backing); });
}

void moveToDevice(Relocation& relocation) {
  shrinkAbsentHandles(relocation);
  makeRoomToWake(relocation);
  try {
    relocation.restoreDisplaced();
  } catch (const std::exception&) {
    relocation.releaseDisplaced();
    throw;
  }
}

}  // namespace cuda_allocator
