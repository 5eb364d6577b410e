// This thread's requests in the pools' queues. The order, and the allocating, are in native/runtime/allocation_queue.h.

import { native } from '../binding/native.js';
import { perThread } from '../binding/per-thread.js';
import { waitForBackground } from '../binding/waits.js';
import { codedError } from '../common/errors.js';
import { onAbort } from './abort.js';
import type { Pool } from './pool.js';

const requests = perThread('queued requests', () => new Set<QueuedRequest>());
/** Ended during a try, which `close()` and `shutdown()` must still wait for. */
const abandoned = perThread('abandoned requests', () => new Set<QueuedRequest>());

export class QueuedRequest {
  #place: object | undefined;
  #cancelled: { reason: unknown } | undefined;
  readonly #stopListening: (() => void) | undefined;

  /** Call `end()` afterwards. */
  constructor(
    readonly pool: Pool,
    signal: AbortSignal | undefined,
  ) {
    this.#stopListening = signal && onAbort(signal, () => this.cancel(signal.reason, false));
    requests.add(this);
  }

  /** Goes to the back of the queue. */
  join(
    bytes: number,
    stream: number | undefined,
    label: string,
    maxBytes: number | undefined,
    shareable: boolean,
  ): void {
    this.leave(false);
    this.#place = native.joinQueue(this.pool.open(), bytes, stream, label, maxBytes, shareable);
  }

  /** Resolves when `take` has something new to say, or as a reminder that memory is still short. */
  update(): Promise<unknown> {
    return waitForBackground(() => native.startQueueWait(this.#place as object));
  }

  /** On 'ok', the memory is in the tracker's slot. */
  take(slot: number): ReturnType<typeof native.takeFromQueue> {
    return native.takeFromQueue(this.#place as object, slot, this.pool.open());
  }

  cancel(reason: unknown, waitForRelease: boolean): void {
    this.#cancelled ??= { reason };
    this.leave(waitForRelease);
  }

  end(): void {
    requests.delete(this);
    for (const request of abandoned.add(this)) if (!request.leave(false)) abandoned.delete(request);
    this.#stopListening?.();
  }

  /** Returns whether a try is still under way. */
  leave(waitForRelease: boolean): boolean {
    return this.#place !== undefined && native.leaveQueue(this.#place, waitForRelease);
  }

  throwIfCancelled(): void {
    if (this.#cancelled) throw this.#cancelled.reason;
  }
}

/** Rejects this thread's requests, for one pool or for all. On return they hold no memory. */
export function cancelQueued(pool?: Pool): void {
  // From the back, so that no request gets its turn because the one before it left.
  for (const request of [...abandoned, ...requests].reverse()) {
    if (pool && request.pool !== pool) continue;
    request.cancel(codedError('ERR_ALLOCATOR_CLOSED', 'The allocator was closed while allocAsync waited'), true);
  }
}
