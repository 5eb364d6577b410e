// What can be done to a buffer of either kind. They share no base class, as a derived constructor would add a fifth
// to the time of a cached allocation.

import { native } from '../binding/native.js';
import { wrongType } from '../common/errors.js';
import { notesBySlot } from '../lifetime/notes.js';
import { type FreeCause, kept, type Tracker } from '../lifetime/tracker.js';
import { listBuffers, poolsOf, type Selection } from '../pools/live-buffers.js';
import { type DeviceBuffer, freeDevice, isDeviceBuffer, isDeviceLive, untrackedRevokers } from './device-buffer.js';
import { freePinned, isPinnedBuffer, isPinnedLive, type PinnedBuffer } from './pinned-buffer.js';

export type PooledBuffer = DeviceBuffer | PinnedBuffer;

// The functions here run none of a buffer's methods, which the program could have replaced.

export function isLive(buffer: PooledBuffer): boolean {
  return isDeviceBuffer(buffer) ? isDeviceLive(buffer) : isPinnedLive(buffer);
}

/** Whether a scope or `prefetch` that holds this buffer has still to free it. */
export function needsFreeing(buffer: object): boolean {
  return isLive(buffer as PooledBuffer) && !kept.has(buffer);
}

export function freeBuffer(buffer: unknown, cause: FreeCause = 'free'): void {
  if (isDeviceBuffer(buffer)) freeDevice(buffer, cause);
  else if (isPinnedBuffer(buffer)) freePinned(buffer, cause);
  else throw wrongType('buffer', 'a buffer from this allocator package', buffer);
}

/** Frees buffers without their objects, which from then on say that they are freed. Returns how many. */
export function revokeAll(which: Selection, cause: FreeCause): number {
  const revokers = [...untrackedRevokers];
  let count = 0;
  for (const { slot } of listBuffers(which)) {
    const watched = native.trackerAt(slot);
    if (!watched) native.revoke(slot);
    else if (!revokers.some((revoke) => revoke(watched, cause))) (watched as Tracker).revoke(cause);
    notesBySlot.delete(slot);
    count++;
  }
  return count;
}

export function freeAllOf(which: Selection): number {
  const { isMainThread } = require('node:worker_threads') as typeof import('node:worker_threads');
  return revokeAll(which, 'freeAll') + native.freeOwnUnclaimed(poolsOf(which), isMainThread);
}
