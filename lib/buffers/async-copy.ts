// Queues a copy between a device buffer and host memory, in place if that is pinned and staged if it is not.

import { native } from '../binding/native.js';
import type { StartedWork } from '../binding/waits.js';
import { checkInteger, checkView } from '../common/errors.js';
import type { Backend } from '../common/types.js';
import { outOfStaging } from '../observe/out-of-memory.js';
import { pinnedPool } from '../pools/shared-pools.js';
import {
  isPinnedBuffer,
  ownerOf,
  type PinnedBuffer,
  pinnedBackendOf,
  pinnedBytesOf,
  pinnedLengthOf,
  pinnedSlotOf,
} from './pinned-buffer.js';
import { relievePressure } from './pressure.js';

export interface DeviceCopyEnd {
  backend: Backend;
  /** A function, so that the slot is read after the other arguments, whose getters may free the buffer. */
  slot(): number;
  /** Checks a range, and returns where it starts in the slot's memory. */
  offset(offset: number, bytes: number): number;
}

/** If `awaited`, the result is for `waitFor`. Otherwise its `id` is the copy's ticket on the buffer's stream. */
export function queueCopy(
  device: DeviceCopyEnd,
  host: unknown,
  offset: number,
  toDevice: boolean,
  awaited: boolean,
): StartedWork {
  checkInteger(offset, 'offset');
  const name = toDevice ? 'source' : 'target';
  const view = isPinnedBuffer(host) ? undefined : checkView(host, name);
  const pinned = view ? ownerOf(view) : (host as PinnedBuffer);
  if (pinned && pinnedBackendOf(pinned) === device.backend) {
    const [at, byteLength] = view ? [view.byteOffset, view.byteLength] : [0, pinnedLengthOf(pinned)];
    const [slot, hostSlot] = [device.slot(), pinnedSlotOf(pinned)];
    const start = device.offset(offset, byteLength);
    return {
      id: native.startPinnedCopy(slot, start, toDevice, hostSlot, at, byteLength, awaited),
    };
  }

  let bytes = 0;
  let started: StartedWork | undefined;
  // Each attempt looks at both ends of the copy anew, as `onPressure` may have freed or detached them.
  const attempt = (): boolean => {
    const array = checkView(view ? host : pinnedBytesOf(host as PinnedBuffer), name);
    bytes = array.byteLength;
    const id = native.startStagedCopy(device.slot(), device.offset(offset, bytes), toDevice, array, awaited);
    if (id !== undefined) started = { id, target: toDevice ? undefined : array };
    return started !== undefined;
  };
  if (!attempt() && !relievePressure(pinnedPool(), bytes, attempt)) throw outOfStaging(bytes);
  return started as StartedWork;
}
