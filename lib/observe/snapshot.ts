// The pools' address maps, in the format of PyTorch's memory snapshots.
import { writeFileSync } from 'node:fs';
import { wrongType } from '../common/errors.js';
import { type Notes, notesBySlot } from '../lifetime/notes.js';
import { listBuffers } from '../pools/live-buffers.js';
import type { Pool } from '../pools/pool.js';
import { sessionBuffersIn } from './models.js';
import { toPickle } from './pickle-writer.js';

/** A call in the stack of a block's allocation, or the block's label. */
export interface SnapshotFrame {
  /** The source file of the call. */
  filename: string;
  /** The line in that file. */
  line: number;
  /** The function's name, or the label. */
  name: string;
}

/** A range of a segment: a live buffer, a piece of one, or freed memory. */
export interface SnapshotBlock {
  /** Where the block starts. */
  address: number;
  /** Its bytes, after rounding. */
  size: number;
  /** The buffer's `byteLength` or this piece's part of it, or 0 if the block is not live. */
  requested_size: number;
  /** Only on a piece of a buffer that is stitched from several blocks: the `address` of that buffer. */
  stitched_at?: number;
  /** Whether it is live, freed but still pending, or cached. */
  state: 'active_allocated' | 'active_pending_free' | 'inactive';
  /** The label, if any, then the call stack. Only for the calling thread's buffers, and for models'. */
  frames: SnapshotFrame[];
}

/** One allocation from `cuMemAlloc`, or one stretch of virtual memory that is mapped without a gap. */
export interface SnapshotSegment {
  /** The index of its device. */
  device: number;
  /** Where the segment starts. */
  address: number;
  /** The bytes of all its blocks. */
  total_size: number;
  /** The bytes of its live blocks. */
  allocated_size: number;
  /** The bytes of its live and pending blocks. */
  active_size: number;
  /** What its live buffers asked for. */
  requested_size: number;
  /** The `CUstream` of its first block, or 0 for the default stream or none. */
  stream: number;
  /** Whether it serves small requests or large ones. */
  segment_type: 'small' | 'large';
  /** Always `[0, 0]`. PyTorch's viewers expect it. */
  segment_pool_id: [number, number];
  /** Whether it is in virtual memory. */
  is_expandable: boolean;
  /** Always empty. PyTorch's viewers expect it. */
  frames: SnapshotFrame[];
  /** Its blocks, in address order. */
  blocks: SnapshotBlock[];
}

/** What {@link snapshot} returns: one moment, in the format of PyTorch's memory snapshots. */
export interface Snapshot {
  /** The memory that the pools hold. */
  segments: SnapshotSegment[];
  /** One list for each device, with only the entry that marks the snapshot. For a history, use `record()`. */
  device_traces: {
    /** Always `'snapshot'`. */
    action: string;
    /** Always 0. */
    addr: number;
    /** Always 0. */
    size: number;
    /** Always 0. */
    stream: number;
    /** When the snapshot was taken, in microseconds since 1970. */
    time_us: number;
    /** Always empty. */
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
  const notes = new Map<number, Notes | undefined>(
    [...listBuffers(pool)].map(({ address, slot }) => [address, notesBySlot.get(slot)]),
  );
  for (const { address, label } of sessionBuffersIn(pool)) notes.set(address, { label });
  const { device } = pool.origin;
  const segments: SnapshotSegment[] = [];
  for (const {
    address,
    size,
    requested,
    state: code,
    small,
    startsSegment,
    inRange,
    stream,
    stitchedAt,
  } of pool.blocks()) {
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
      ...(stitchedAt !== 0 && { stitched_at: stitchedAt }),
      state,
      frames: framesOf((live && notes.get(stitchedAt || address)) || {}),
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
