// This thread's uses of pools, and which of them the running code is inside. The order in which they get their turn is
// in native/runtime/use_queue.h.
import { AsyncLocalStorage } from 'node:async_hooks';
import { native } from '../binding/native.js';
import { perThread } from '../binding/per-thread.js';
import { waitForBackground } from '../binding/waits.js';
import { codedError } from '../common/errors.js';
import { whileListening } from './abort.js';

interface Held {
  readonly use: number;
  readonly poolKey: number;
  /** A timer or promise that began inside it may outlast it. */
  ended: boolean;
}

const thread = perThread('uses', () => ({ held: new AsyncLocalStorage<Held[]>(), open: 0 }));

const heldHere = (): Held[] => (thread.open === 0 ? [] : (thread.held.getStore() ?? []).filter(({ ended }) => !ended));

/** The uses that the running code is inside. */
export const enclosingUses = (): number[] => heldHere().map(({ use }) => use);

export const isInUse = (poolKey: number): boolean => heldHere().some((held) => held.poolKey === poolKey);

export function checkInUse(poolKey: number): void {
  if (isInUse(poolKey)) return;
  throw codedError(
    'ERR_INVALID_STATE',
    'This allocator has sleepAfter, so its addresses are mapped only for the length of a use. Read and use them inside allocator.use().',
  );
}

/** Undefined if the use has its turn at once. */
export function waitForTurn(use: number, signal?: AbortSignal): Promise<void> | undefined {
  if (native.requestUse(use)) return undefined;
  const answered = (): Promise<unknown> => waitForBackground(() => native.startUseWait(use));
  return whileListening(signal, () => native.cancelUse(use), answered).then(() => {
    if (signal?.aborted) throw signal.reason;
    native.checkUse(use);
  });
}

/** Runs `fn` inside a use that has its turn. */
export async function runInside<T>(use: number, poolKey: number, fn: () => T | Promise<T>): Promise<T> {
  const [outer, held] = [heldHere(), { use, poolKey, ended: false }];
  thread.open++;
  try {
    return await thread.held.run([...outer, held], fn);
  } finally {
    held.ended = true;
    // An enabled AsyncLocalStorage slows every promise in the process.
    if (--thread.open === 0) thread.held.disable();
  }
}
