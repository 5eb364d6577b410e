// The pool that this thread last attached for each device.
import type { Allocator } from '../allocator.js';
import type { Origin } from '../binding/native.js';
import { perThread } from '../binding/per-thread.js';
import type { ConfiguredPool } from '../pools/configured-pool.js';

// It holds the Allocator too: sessions don't refer to theirs, which would close if it were dropped.
const attached = perThread(
  'attached pools',
  () => new Map<string, { configured: ConfiguredPool; allocator?: Allocator }>(),
);

const keyOf = ({ backend, device }: Origin): string => `${backend} ${device}`;

export function rememberAttached(configured: ConfiguredPool, allocator: Allocator | undefined): void {
  attached.set(keyOf(configured.pool.origin), { configured, allocator });
}

/** Nothing once an Allocator has closed. Its sessions then run on a pool that JavaScript does not see. */
export function attachedPool(origin: Origin): ConfiguredPool | undefined {
  const configured = attached.get(keyOf(origin))?.configured;
  return configured && (configured.pool.shared || !configured.pool.forgotten) ? configured : undefined;
}
