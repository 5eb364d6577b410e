// Optimised code lets go of a buffer while its raw address is still in use. So the addon is told of each address that
// is read. Even under `collect: 'all'` it then spares the buffer for the rest of an epoch, which lasts until the event
// loop next turns.
import { native } from '../binding/native.js';
import { checkInUse } from '../pools/uses.js';
import { sweepSpared } from './tracker.js';

// Taken at import, so that a test framework's fake timers cannot stop an epoch from ending.
const { setImmediate, setTimeout } = require('node:timers') as typeof import('node:timers');

const { hot, hotBytes, hotPointer, showAddress } = native;

let endScheduled = false;
let wakeUp: NodeJS.Timeout | undefined;

function endEpoch(): void {
  endScheduled = false;
  native.endAddressEpoch();
  sweepSpared();
}

// The immediate is unreferenced, or a `beforeExit` listener that reads a pointer would run for ever. An unreferenced
// immediate does not wake an idle loop, so the timer does that.
function scheduleEnd(): void {
  endScheduled = true;
  setImmediate(endEpoch).unref();
  wakeUp = wakeUp?.refresh() ?? setTimeout(() => {}, 1).unref();
}

/** The addon has named a pool with `sleepAfter`, whose addresses it shows only when asked a second time. */
function exposeInUse(poolKey: number): void {
  checkInUse(poolKey);
  showAddress();
}

// The newest buffer's address is already in the memory that we share with the addon, which saves a call.
function expose(slot: number): void {
  if (!endScheduled) scheduleEnd();
  if (hot[3] !== slot) {
    hot[0] = slot;
    hot[1] = 0;
    showAddress();
    if (hot[1] !== 0) exposeInUse(hot[1]);
  }
  hot[4] = 1;
}

/** Returns a buffer's address, and protects the buffer until the epoch ends. */
export function exposeAddress(slot: number): number {
  expose(slot);
  return hotBytes[1];
}

/** As `exposeAddress`. Reading a bigint costs far less than converting a number. */
export function exposePointer(slot: number): bigint {
  expose(slot);
  return hotPointer[0];
}
