// This thread's live buffers, as the addon lists them.

import { native, type Pools } from '../binding/native.js';
import type { Pool } from './pool.js';

/** One pool's buffers, those of the default and pinned pools, or every one of this thread's. */
export type Selection = Pool | 'shared' | 'all';

export interface LiveBuffer {
  slot: number;
  address: number;
  byteLength: number;
  device: number;
  pinned: boolean;
  /** Unreachable, but not collected, as its address was handed out. */
  dropped: boolean;
}

export const poolsOf = (which: Selection): Pools => (typeof which === 'string' ? which : which.open());

export function* listBuffers(which: Selection): Generator<LiveBuffer> {
  const rows = native.listBuffers(poolsOf(which));
  for (let at = 0; at < rows.length; at += 6) {
    yield {
      slot: rows[at],
      address: rows[at + 1],
      byteLength: rows[at + 2],
      device: rows[at + 3],
      pinned: rows[at + 4] === 1,
      dropped: rows[at + 5] === 1,
    };
  }
}
