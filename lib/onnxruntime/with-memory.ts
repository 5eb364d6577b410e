// Gives a load or a run to a session's thread, and again if it ran out of memory and room could be made.
import type { PoolName, Refusal } from '../binding/native.js';
import { waitForBackground } from '../binding/waits.js';
import { RoomMaker } from '../buffers/make-room.js';
import { codedError } from '../common/errors.js';
import { collectBeforeGrowth } from '../lifetime/collector.js';
import type { Release } from '../lifetime/releases.js';
import { publishRefusal } from '../observe/refusals.js';
import { attachedPool } from './attached.js';

export async function withMemory(name: PoolName, own: Release, start: () => number): Promise<void> {
  const room = new RoomMaker(own);
  for (;;) {
    const before = attachedPool(name)?.pool;
    if (before?.collect) collectBeforeGrowth(before, 0);
    const refusal = await waitForBackground<Refusal | undefined>(start);
    if (!refusal) return;

    const error =
      publishRefusal(refusal) ??
      codedError('ERR_OUT_OF_MEMORY', 'Out of memory, in a session whose allocator is closed or in another thread');
    if (!(await room.makeRoom(attachedPool(name), refusal.bytes))) throw error;
  }
}
