// Moves a whole pool to the host and back. The pool is marked asleep before either of these runs.
#pragma once

#include "core/relocate/relocation.h"

namespace cuda_allocator {

// Throws WrongState unless every live block is in virtual memory, and nothing unseen may be using one.
void checkCanSleep(const PoolState& state);

// Waits for the misses and copies that began before the pool was marked asleep, and then for the device.
void waitUntilUnused(Relocation& relocation);

// Call once the pool is unused and its cache is empty. If it throws, some handles may be displaced.
void moveToHost(Relocation& relocation);

// Throws OutOfMemory if the pool does not fit, and then holds no device memory again.
void moveToDevice(Relocation& relocation);

}  // namespace cuda_allocator
