// An Allocator's `use`, `sleep` and `wake`.
import { native } from './binding/native.js';
import { waitForBackground } from './binding/waits.js';
import { RoomMaker } from './buffers/make-room.js';
import { sweepIfCollected } from './lifetime/tracker.js';
import { outOfMemory } from './observe/out-of-memory.js';
import type { ConfiguredPool } from './pools/configured-pool.js';
import { enclosingUses, runInside, waitForTurn } from './pools/uses.js';

/** Calls `work` once a new use has its turn, which is at once if nothing is in its way. */
async function withUse<T>(
  configured: ConfiguredPool,
  kind: 'hold' | 'wake' | 'sleep',
  signal: AbortSignal | undefined,
  work: (use: number) => Promise<T>,
): Promise<T> {
  const { pool } = configured;
  if (signal?.aborted) throw signal.reason;
  if (kind !== 'hold' || pool.asleep) sweepIfCollected(); // what was dropped need not be copied
  const use = native.openUse(pool.open(), kind, enclosingUses());
  try {
    const room = new RoomMaker();
    for (let turn = waitForTurn(use, signal); turn; turn = waitForTurn(use, signal)) {
      await turn.catch(async (error: NodeJS.ErrnoException) => {
        if (signal?.aborted || error?.code !== 'ERR_OUT_OF_MEMORY') throw error;
        const { absentBytes } = pool.deviceMemory(false);
        if (!(await room.makeRoom(configured, absentBytes))) throw outOfMemory(pool, absentBytes);
      });
      if (signal?.aborted) throw signal.reason;
    }
    pool.open(); // throws if it was closed meanwhile
    return await work(use);
  } finally {
    native.closeUse(use);
  }
}

export function use<T>(configured: ConfiguredPool, fn: () => T | Promise<T>, signal?: AbortSignal): Promise<T> {
  return withUse(configured, 'hold', signal, (held) => runInside(held, configured.pool.key, fn));
}

export async function sleep(configured: ConfiguredPool): Promise<void> {
  await withUse(configured, 'sleep', undefined, (held) => waitForBackground(() => native.startSleep(held)));
}

export async function wake(configured: ConfiguredPool): Promise<void> {
  const restore = (): number => native.startRestore(configured.pool.open());
  await withUse(configured, 'wake', undefined, () => waitForBackground(restore));
}
