// Promises for work that finishes on the GPU or on a background thread.
import { native } from './native.js';
import { perThread } from './per-thread.js';

export interface StartedWork {
  id: number;
  /** Receives the bytes of a staged read. */
  target?: Uint8Array;
}

interface Waiter {
  resolve(result: unknown): void;
  reject(error: unknown): void;
  target: Uint8Array | undefined;
  onStream: boolean;
}

const waiters = perThread('waiters', () => new Map<number, Waiter>());
const callback = perThread('wait callback', () => ({ isSet: false }));

function finish(wait: number): void {
  const waiter = waiters.get(wait);
  if (!waiter) return; // shutdown() has already settled it
  waiters.delete(wait);
  try {
    waiter.resolve(native.finish(wait, waiter.target));
  } catch (error) {
    waiter.reject(error);
  }
}

function wait(start: () => StartedWork, onStream: boolean): Promise<unknown> {
  if (!callback.isSet) native.onFinished(finish);
  callback.isSet = true;
  const { id, target } = start();
  return new Promise((resolve, reject) => waiters.set(id, { resolve, reject, target, onStream }));
}

/** Resolves when the work that `start` queues on a stream is done. */
export function waitFor(start: () => StartedWork): Promise<unknown> {
  return wait(start, true);
}

/** Resolves to the result of the work that `start` gives to a background thread. */
export function waitForBackground<Result = unknown>(start: () => number): Promise<Result> {
  return wait(() => ({ id: start() }), false) as Promise<Result>;
}

/** Blocks until the stream work behind every pending promise is done, and settles those promises. */
export function finishStreamWaits(): void {
  for (const [id, { onStream }] of waiters) if (onStream) finish(id);
}
