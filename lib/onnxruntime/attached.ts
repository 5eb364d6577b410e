// The pools that this thread has attached.
import type { Allocator } from '../allocator.js';
import type { PoolName } from '../binding/native.js';
import { perThread } from '../binding/per-thread.js';
import type { ConfiguredPool } from '../pools/configured-pool.js';

// It holds the Allocators too: options and sessions don't refer to theirs, which would close if it were dropped.
const attached = perThread(
  'attached pools',
  () => new Map<string, { configured: ConfiguredPool; allocator?: Allocator }>(),
);

const keyOf = ({ backend, device, pool }: PoolName): string => `${backend} ${device} ${pool ?? 'latest'}`;
const isOpen = ({ pool }: ConfiguredPool): boolean => pool.shared || !pool.forgotten;

export function rememberAttached(configured: ConfiguredPool, allocator: Allocator | undefined): void {
  for (const [key, each] of attached) if (!isOpen(each.configured)) attached.delete(key);
  const { origin, key } = configured.pool;
  for (const pool of [key, undefined]) attached.set(keyOf({ ...origin, pool }), { configured, allocator });
}

/** Nothing once an Allocator has closed. Its sessions then run on a pool that JavaScript does not see. */
export function attachedPool(name: PoolName): ConfiguredPool | undefined {
  const configured = attached.get(keyOf(name))?.configured;
  return configured && isOpen(configured) ? configured : undefined;
}
