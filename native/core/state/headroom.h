// How much of a device a pool may take, when it must leave some free for others.
#pragma once

#include "core/state/pool_state.h"

namespace cuda_allocator {

struct DeviceRoom {
  Bytes most = 0;     // that the pool may have reserved in all
  Bytes deficit = 0;  // what the headroom would still lack if the pool held nothing
  Bytes over = 0;     // by how much the pool had more than `most`
};

// Asks the driver, unless its answer is known to be too low. Memory that costs nothing until it is touched is as large
// as the pool's limit says.
inline DeviceRoom measureDeviceRoom(Guarded<PoolState>& guarded, Memory& memory) {
  Bytes headroom = 0;
  Bytes granted = 0;
  Bytes ours = 0;
  bool ask = true;
  {
    const auto state = guarded.lock();
    const Accounts& accounts = state->accounts;
    headroom = state->settings.headroom;
    if (!state->traits.knowsFreeBytes && headroom == 0) return {kLargestSize};
    ask = !state->traits.lazy || accounts.count().limitBytes == state->traits.total;
    // Read before the driver is asked: a release in between then overstates the room, which the driver corrects.
    granted = accounts.grantedBytes();
    ours = ask ? granted : accounts.count().limitBytes;
  }
  if (ask) ours += memory.freeBytes();
  const Bytes most = minusOrZero(ours, headroom);
  return {most, std::min(minusOrZero(headroom, ours), kLargestSize), minusOrZero(granted, most)};
}

}  // namespace cuda_allocator
