// Buffers that come from another thread, a model or another process, and not from an allocation.

import { type Adopted, type Collect, native } from '../binding/native.js';
import { checkDevice, checkOptions, codedError, wrongType } from '../common/errors.js';
import type { SharedToken, TransferToken } from '../common/types.js';
import { collectBeforeOpening } from '../lifetime/collector.js';
import { type Notes, notesFor } from '../lifetime/notes.js';
import { acquireTracker, newTracker, recycleTracker } from '../lifetime/tracker.js';
import type { ConfiguredPool } from '../pools/configured-pool.js';
import { Pool } from '../pools/pool.js';
import { defaultPool, defaultPoolsInUse, threadOptions } from '../pools/shared-pools.js';
import { type DeviceBuffer, slotOf } from './device-buffer.js';
import { inScope, makeBuffer } from './make-buffer.js';
import { growths } from './resize.js';

/** Puts the memory in a slot. */
export type Take<T extends Adopted = Adopted> = (slot: number, collect: Collect) => T;

export function adopt<T extends Adopted>(given: Notes, take: Take<T>, trackerFor = acquireTracker): [DeviceBuffer, T] {
  const { collect = true, captureStacks } = threadOptions();
  const notes = notesFor(0, given.label, captureStacks);
  const tracker = trackerFor();
  let adopted: T;
  try {
    adopted = take(tracker.slot, collect);
  } catch (error) {
    recycleTracker(tracker);
    throw error;
  }
  const { backend, device, byteLength } = adopted;
  return [
    inScope(makeBuffer(tracker, byteLength, { backend, device }, notes && { ...given, ...notes, byteLength })),
    adopted,
  ];
}

/** The pool that a claimed buffer grows in. An Allocator's `onPressure` belongs to its thread, and so is left out. */
function poolOfClaimed({ pool: id, backend, device }: Adopted): ConfiguredPool {
  if (defaultPoolsInUse().some((pool) => pool.open() === id)) return defaultPool(device);
  const collect = threadOptions().collect ?? true;
  return { pool: Object.assign(new Pool(false), { id, origin: { backend, device }, collect }), options: {} };
}

export function claimTransferred(token: unknown): DeviceBuffer {
  const { transferId, processId, label, file } = (token ?? {}) as Partial<TransferToken & SharedToken>;
  if (typeof transferId !== 'number' || !Number.isSafeInteger(transferId) || transferId < 0) {
    const hint = typeof file === 'string' ? ' (one from share() goes to openShared())' : '';
    throw wrongType('token', `a token from transfer()${hint}`, token);
  }
  const [buffer, claimed] = adopt(typeof label === 'string' ? { label } : {}, (slot, collect) => {
    const taken = native.claim(slot, transferId, collect, processId === process.pid);
    if (taken) return taken;
    const freedBy = 'freeAll(), shutdown() or the end of the worker that it was for';
    throw codedError('ERR_BUFFER_FREED', `The token's buffer has already been claimed, or freed by ${freedBy}`);
  });
  if (claimed.resizable) {
    const maxByteLength = native.maxByteLength(slotOf(buffer));
    growths.set(buffer, { maxByteLength, zero: claimed.zero, configured: poolOfClaimed(claimed) });
  }
  return buffer;
}

export function openSharedToken(token: unknown, options: unknown): DeviceBuffer {
  const { file, id, transferId } = (token ?? {}) as Partial<SharedToken & TransferToken>;
  if (typeof file !== 'string' || typeof id !== 'string') {
    const hint = transferId === undefined ? '' : ' (one from transfer() goes to claim(), in the same process)';
    throw wrongType('token', `a token from share()${hint}`, token);
  }
  const { device } = checkOptions(options, ['device']);
  const ordinal = device === undefined ? undefined : checkDevice(device);
  collectBeforeOpening(threadOptions().collect !== false);
  const take: Take = (slot, collect) => native.openShared(slot, file, id, ordinal, collect);
  // A new tracker is in V8's young generation, so if this buffer is dropped, a cheap collection finds it.
  return adopt({}, take, () => newTracker(false))[0];
}
