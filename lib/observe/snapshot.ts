// The pools' address maps, in the format of PyTorch's memory snapshots.
import { writeFileSync } from 'node:fs';
import { wrongType } from '../common/errors.js';
import { type Notes, notesBySlot } from '../lifetime/notes.js';
import { listBuffers } from '../pools/live-buffers.js';
import type { Pool } from '../pools/pool.js';
import { toPickle } from './pickle-writer.js';

export interface SnapshotFrame {
  filename: string;
  line: number;
  name: string;
}

export interface SnapshotBlock {
  address: number;
  size: number;
  requested_size: number;
  state: 'active_allocated' | 'active_pending_free' | 'inactive';
  /** The label, if any, then the call stack. Only for the calling thread's buffers. */
  frames: SnapshotFrame[];
}

/** One segment, or one stretch of a range that is mapped without a gap. */
export interface SnapshotSegment {
  device: number;
  address: number;
  total_size: number;
  allocated_size: number;
  active_size: number;
  requested_size: number;
  stream: number;
  segment_type: 'small' | 'large';
  segment_pool_id: [number, number];
  is_expandable: boolean;
  frames: SnapshotFrame[];
  blocks: SnapshotBlock[];
}

export interface Snapshot {
  segments: SnapshotSegment[];
  /** One list for each device, with only the entry that marks the snapshot. For a history, use `record()`. */
  device_traces: {
    action: string;
    addr: number;
    size: number;
    stream: number;
    time_us: number;
    frames: SnapshotFrame[];
  }[][];
}

/** PyTorch's name for each value of the core's BlockState. */
const STATES: Record<number, SnapshotBlock['state']> = {
  1: 'active_allocated',
  2: 'inactive',
  3: 'active_pending_free',
};

function framesOf({ label, stack }: Notes): SnapshotFrame[] {
  const frames = (stack ? stack.split('\n') : []).map((text) => {
    const [, name = '<anonymous>', filename = text, line = 0] = /^at (?:(.*?) \()?(.*):(\d+):\d+\)?$/.exec(text) ?? [];
    return { filename, line: Number(line), name };
  });
  return label === undefined ? frames : [{ filename: '<label>', line: 0, name: label }, ...frames];
}

function segmentsOf(pool: Pool): SnapshotSegment[] {
  const notes = new Map([...listBuffers(pool)].map(({ address, slot }) => [address, notesBySlot.get(slot)]));
  const { device } = pool.origin;
  const segments: SnapshotSegment[] = [];
  for (const { address, size, requested, state: code, small, startsSegment, inRange, stream } of pool.blocks()) {
    if (startsSegment) {
      segments.push({
        device,
        address,
        total_size: 0,
        allocated_size: 0,
        active_size: 0,
        requested_size: 0,
        stream,
        segment_type: small ? 'small' : 'large',
        segment_pool_id: [0, 0],
        is_expandable: inRange,
        frames: [],
        blocks: [],
      });
    }
    const segment = segments[segments.length - 1];
    const state = STATES[code];
    const live = state === 'active_allocated';
    segment.blocks.push({
      address,
      size,
      requested_size: requested,
      state,
      frames: framesOf((live && notes.get(address)) || {}),
    });
    segment.total_size += size;
    segment.allocated_size += live ? size : 0;
    segment.active_size += state === 'inactive' ? 0 : size;
    segment.requested_size += requested;
  }
  return segments;
}

export function takeSnapshot(pools: Pool[], file: unknown): Snapshot {
  if (file !== undefined && typeof file !== 'string') throw wrongType('file', 'a path', file);
  const segments = pools.flatMap(segmentsOf);
  const devices = 1 + Math.max(0, ...pools.map((pool) => pool.origin.device));
  const marker = { action: 'snapshot', addr: 0, size: 0, stream: 0, time_us: Date.now() * 1000 };
  const result = { segments, device_traces: Array.from({ length: devices }, () => [{ ...marker, frames: [] }]) };
  if (file !== undefined) writeFileSync(file, /\.json$/i.test(file) ? JSON.stringify(result) : toPickle(result));
  return result;
}
