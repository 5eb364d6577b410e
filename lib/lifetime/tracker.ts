// A buffer is a fresh object with a private link to a tracker, and only the tracker is watched by the collector.
// Freeing cuts the link and pools the tracker, so that a cached allocation creates no weak reference.

import { native, type Sweep } from '../binding/native.js';
import { perThread } from '../binding/per-thread.js';
import { codedError } from '../common/errors.js';
import { noteDropped, notesBySlot, warnNotFreed } from './notes.js';

/** The slot of a tracker whose buffer was freed for good. */
export const REVOKED = -1;

const MOST_SPARE_TRACKERS = 16384;
const FEWEST_TRACKERS_TO_SWEEP = 4096;

const FREED_BY = {
  free: 'was freed by free() or `using`',
  scope: 'was freed by the scope that it was allocated in. To hold on to it, return it or call keep()',
  transfer: 'was given up by transfer()',
  prefetch: 'was freed by prefetch(), when the loop moved on. To hold on to a batch, call keep()',
  freeAll: 'was freed by freeAll()',
  close: "was freed by its allocator's close()",
  shutdown: 'was freed by shutdown()',
};

/** What ended a buffer, for the error that its next use throws. */
export type FreeCause = keyof typeof FREED_BY;

export class Tracker {
  /** Where the addon keeps the buffer's block, and a weak reference to this object. */
  slot: number = native.watch(this);
  /** Meaningful once the slot is `REVOKED`. */
  cause: FreeCause = 'free';

  /** Frees the buffer, if there is one, and gives up the slot. */
  revoke(cause: FreeCause = 'free'): void {
    native.revoke(this.slot);
    this.cause = cause;
    this.slot = REVOKED;
  }
}

// Pinned trackers that have a view, and the views of freed buffers. A BYOB reader or `transfer` can move that memory to another ArrayBuffer, and
// once a view is collected nobody can tell whether it was moved, so its memory is freed only when Node's finalizer
// runs. A loop that never yields would never see that. This set therefore keeps the views alive until we force a
// collection, having checked them first, or until V8 has run a full one.
const viewed = perThread('viewed trackers', () => new Set<object>());

/** Runs a collection. A view that dies in it was checked just before, so its memory can be freed at once. */
export function collectWithViews(collection: () => void): void {
  const unmoved = native.unmovedViews();
  viewed.clear();
  try {
    collection();
  } finally {
    for (const slot of unmoved) {
      const watched = native.trackerAt(slot);
      if (watched) viewed.add(watched);
      else native.forgetView(slot);
    }
  }
}

export class PinnedTracker extends Tracker {
  view: ArrayBuffer | undefined = undefined;
  bytes: Uint8Array | undefined = undefined;

  openView(): ArrayBuffer {
    this.view = native.openView(this.slot);
    viewed.add(this);
    return this.view;
  }

  /** If there is a view, the slot passes to it, and the memory stays until that is collected. */
  override revoke(cause: FreeCause = 'free'): void {
    const { view, slot } = this;
    if (view) {
      native.rewatch(slot, view);
      native.freeOnceUnviewed(slot);
      notesBySlot.delete(slot);
      viewed.delete(this);
      viewed.add(view);
      this.view = this.bytes = undefined;
      this.cause = cause;
      this.slot = REVOKED;
    } else {
      super.revoke(cause);
    }
  }
}

/** Buffers that no scope or prefetch will free. */
export const kept: WeakSet<object> = new WeakSet();

/** Stops a program from calling a buffer's constructor: only the package has trackers. */
export function checkTracker(tracker: unknown): void {
  if (!(tracker instanceof Tracker))
    throw new TypeError('Buffers come from alloc() and allocPinned(), not from their constructors');
}

export function bufferFreed(cause: FreeCause): Error {
  return codedError('ERR_BUFFER_FREED', `The buffer ${FREED_BY[cause]}`);
}

const spare: Tracker[] = [];
const sparePinned: PinnedTracker[] = [];
const hot = native.hot;
const freeHotSlot = native.freeSlot;
let highestSlot = MOST_SPARE_TRACKERS;
let trackersUntilSweep = FEWEST_TRACKERS_TO_SWEEP;
let watchingCollections = false;
const sweeps = perThread('sweeps', () => ({ lastSparedSome: false, everFoundDrops: false }));

/** Whether the program has ever dropped a buffer, as opposed to freeing them all. */
export function dropsBuffers(): boolean {
  return sweeps.everFoundDrops;
}

/** Reclaims the buffers that a collection has already found unreachable. */
export function sweep(): Sweep {
  const result = native.sweep();
  if (result.leakedBytes > 0) warnNotFreed();
  trackersUntilSweep = Math.max(FEWEST_TRACKERS_TO_SWEEP, result.trackers);
  sweeps.lastSparedSome = result.sparedBytes > 0;
  if (result.collectedSlots.length === 0) return result;
  sweeps.everFoundDrops = true;
  // Spare trackers are in V8's old generation, so only a full collection would find the next buffer dropped with one.
  spare.length = 0;
  sparePinned.length = 0;
  if (notesBySlot.size > 0) for (const slot of result.collectedSlots) noteDropped(slot);
  return result;
}

/** As `sweep`, but at no cost if no collection has run since the last one. */
export function sweepIfCollected(): void {
  if (!native.sweepIsCurrent()) sweep();
}

/** Sweeps again if the last sweep spared buffers because their addresses had just been read. */
export function sweepSpared(): void {
  if (sweeps.lastSparedSome) sweep();
}

// Sweeps after each of V8's own full collections, which it detects by the death of a throwaway object.
const sentinels = new FinalizationRegistry<undefined>(() => {
  sentinels.register({}, undefined);
  viewed.clear();
  sweep();
});

export function newTracker(pinned: boolean): Tracker {
  if (!watchingCollections) sentinels.register({}, undefined);
  watchingCollections = true;
  if (--trackersUntilSweep <= 0) sweep(); // bounds the table of a loop that drops small buffers and never yields
  // The new one takes a spare one's place, or each miss would lengthen every later sweep.
  (pinned ? sparePinned : spare).pop()?.revoke();
  return pinned ? new PinnedTracker() : new Tracker();
}

export function acquireTracker(): Tracker {
  return spare.pop() ?? newTracker(false);
}

/** Keeps a device buffer's tracker, once its slot is empty, for the next allocation. */
export function recycleTracker(tracker: Tracker): void {
  if (spare.length < MOST_SPARE_TRACKERS) spare.push(tracker);
}

export function acquirePinnedTracker(): PinnedTracker {
  return sparePinned.pop() ?? (newTracker(true) as PinnedTracker);
}

/** As `recycleTracker`, for one that never had a view. */
export function recyclePinnedTracker(tracker: PinnedTracker): void {
  if (sparePinned.length < MOST_SPARE_TRACKERS) sparePinned.push(tracker);
}

/** Whether a tracker would only take memory: the live buffers are at a new peak, beyond what can be kept spare. */
export function isSurplus({ slot }: Tracker): boolean {
  if (slot <= highestSlot) return false;
  highestSlot = slot;
  return true;
}

export function freeSlot(slot: number): void {
  hot[0] = slot;
  freeHotSlot();
  if (notesBySlot.size !== 0) notesBySlot.delete(slot);
}
