// A trace of PyTorch's profiler, once parsed: `[memory]` events among many others, in no promised order.

import { formatSize } from '../../common/size.js';
import type { Name, TraceBuilder } from './builder.js';
import { DataError, type Dict, isDict, type Value } from './data.js';
import type { Devices } from './devices.js';
import { bad, deviceNumber, handle, list, numberOf, whole } from './fields.js';
import { formatCount } from './limits.js';

export const PROFILE_KEYS = [
  ...['traceEvents', 'ph', 'cat', 'name', 'ts', 'dur', 'args'],
  ...['Device Type', 'Device Id', 'Addr', 'Bytes', 'Total Allocated'],
];

/** In PyTorch's `DeviceType`: the CPU, its two libraries and `meta`. Every other is an accelerator. */
const NOT_ACCELERATORS = new Set([0, 2, 5, 14]);
/** Stands for the line of a block that was live before the first event. */
const BEFORE_PROFILE = 0;
const EARLY_LABEL = '(allocated before the profile)';

interface MemoryEvent {
  /** Its number among the file's memory events, from 1. */
  readonly line: number;
  readonly time: number;
  readonly device: number;
  /** Negative for a free. */
  readonly bytes: number;
  readonly failed: boolean;
  /** Early versions of PyTorch give neither of these. */
  readonly address: Name | undefined;
  readonly liveBytesAfter: number | undefined;
}

export function isProfile(root: Value): boolean {
  return Array.isArray(root) ? isDict(root[0]) && 'ph' in root[0] : isDict(root) && 'traceEvents' in root;
}

/** Operators and kernels are most of a profile's bulk. The first event stays, to show what a bare list is. */
export function keepsEvent(item: Value, index: number): boolean {
  return index === 0 || !isDict(item) || !('ph' in item) || isMemory(item) || isStep(item);
}

export function readProfile(root: Value, devices: Devices): void {
  const entries = list(isDict(root) ? root.traceEvents : root, 'traceEvents').filter(isDict);
  const byDevice = new Map<number, MemoryEvent[]>();
  for (const event of gpuEvents(entries.filter(isMemory))) {
    if (!byDevice.get(event.device)?.push(event)) byDevice.set(event.device, [event]);
  }
  const ends = stepEnds(entries);
  for (const device of devices.wanted(byDevice.keys()))
    readDevice(byDevice.get(device) ?? [], ends, devices.on(device));
}

function readDevice(events: MemoryEvent[], ends: number[], builder: TraceBuilder): void {
  const { allocationOf, lostFrees } = pairFrees(events);
  const early = events.filter((event) => event.bytes < 0 && !allocationOf.has(event));
  const unseenBytes = liveBytesBefore(events[0]) + early.reduce((sum, { bytes }) => sum + bytes, 0);
  if (unseenBytes > 0) builder.alloc(BEFORE_PROFILE, 'unseen', unseenBytes, 0, EARLY_LABEL);
  for (const { line, bytes } of early) builder.alloc(BEFORE_PROFILE, line, -bytes, 0, EARLY_LABEL);

  let step = 0;
  for (const event of events) {
    const { line, bytes, time } = event;
    for (; ends[step] < time; step++) builder.mark();
    const freed = allocationOf.get(event) ?? (bytes < 0 ? event : undefined);
    if (freed) builder.free(line, freed.line);
    if (event.failed) builder.failed(line, bytes, 0);
    else if (bytes > 0) builder.alloc(line, line, bytes, 0);
  }
  if (step < ends.length) builder.mark();

  if (lostFrees > 0) {
    builder.warn(
      null,
      `the profile has gaps: freed ${formatCount(lostFrees)} of its blocks where the address was reused`,
    );
  }
  if (unseenBytes < 0 && events[0].liveBytesAfter !== undefined) {
    builder.warn(
      null,
      `the profile has gaps: ${formatSize(-unseenBytes)} that it frees is wrongly taken as live from the start`,
    );
  }
  checkPeak(events, builder);
}

function isMemory({ name }: Dict): boolean {
  return name === '[memory]' || name === '[OutOfMemory]';
}

/** A step is listed again on the GPU's timeline, which runs behind the thread that allocates. */
function isStep({ name, cat }: Dict): boolean {
  return typeof name === 'string' && name.startsWith('ProfilerStep#') && cat !== 'gpu_user_annotation';
}

function stepEnds(entries: Dict[]): number[] {
  const ends = entries.filter(isStep).map(({ ts, dur }) => numberOf(ts) + numberOf(dur));
  return ends.filter(Number.isFinite).sort((a, b) => a - b);
}

/** In time order. Each thread's events may be listed apart. */
function gpuEvents(entries: Dict[]): MemoryEvent[] {
  if (entries.length === 0) {
    throw new DataError('the profile has no memory events; record it with profile_memory=True');
  }
  const events = entries.flatMap((entry, index) => gpuEvent(entry, index + 1) ?? []);
  if (events.length === 0)
    throw new DataError('the profile has memory events, but none on a GPU or another accelerator');
  return events.sort((a, b) => a.time - b.time);
}

function gpuEvent({ name, ts, args }: Dict, line: number): MemoryEvent | undefined {
  const where = `memory event ${line}`;
  if (!isDict(args)) throw bad(args, 'args', where, 'a dictionary');
  if (NOT_ACCELERATORS.has(whole(args['Device Type'], 'Device Type', where))) return undefined;
  const { Bytes: bytes, Addr: address, 'Total Allocated': total } = args;
  const failed = name === '[OutOfMemory]';
  const time = numberOf(ts);
  if (!Number.isFinite(time)) throw bad(ts, 'ts', where, 'a number');
  const isFree = !failed && numberOf(bytes) < 0;
  return {
    line,
    time,
    // A device without an index, as Apple's is, has -1.
    device: numberOf(args['Device Id']) === -1 ? 0 : deviceNumber(args['Device Id'], 'Device Id', where),
    bytes: isFree ? -whole(-numberOf(bytes), 'Bytes', where) : whole(bytes, 'Bytes', where),
    failed,
    address: address === undefined ? undefined : handle(address, 'Addr', where),
    // PyTorch writes -1 for a total that it does not know.
    liveBytesAfter: total === undefined || numberOf(total) === -1 ? undefined : whole(total, 'Total Allocated', where),
  };
}

/**
 * Finds the allocation that each event ends: the one at its address, or without addresses the latest of its size.
 * An allocation at a live address ends the earlier one, whose free was lost.
 */
function pairFrees(events: MemoryEvent[]): { allocationOf: Map<MemoryEvent, MemoryEvent>; lostFrees: number } {
  const allocationOf = new Map<MemoryEvent, MemoryEvent>();
  const live = new Map<Name, MemoryEvent[]>();
  let lostFrees = 0;
  for (const event of events) {
    const { bytes, address } = event;
    if (event.failed || bytes === 0) continue;
    const key = address ?? `${Math.abs(bytes)} bytes`;
    const stack = live.get(key) ?? [];
    const ended = bytes < 0 || address !== undefined ? stack.pop() : undefined;
    if (ended) allocationOf.set(event, ended);
    if (ended && bytes > 0) lostFrees++;
    if (bytes > 0) stack.push(event);
    if (stack.length > 0) live.set(key, stack);
    else live.delete(key);
  }
  return { allocationOf, lostFrees };
}

function liveBytesBefore({ liveBytesAfter, bytes, failed }: MemoryEvent): number {
  return liveBytesAfter === undefined ? 0 : liveBytesAfter - (failed ? 0 : bytes);
}

/** Holds the peak of the events against PyTorch's own count. */
function checkPeak(events: MemoryEvent[], builder: TraceBuilder): void {
  const counted = events.reduce((most, { liveBytesAfter }) => Math.max(most, liveBytesAfter ?? 0), 0);
  if (events[0].liveBytesAfter === undefined) {
    builder.understates('the profile has no totals, so it leaves out what was live throughout, such as weights');
  } else if (!events.some(({ bytes, failed }) => bytes > 0 && !failed)) {
    builder.understates('the profile has no allocation, so this is little more than what was live when it began');
  } else if (counted > builder.peakLiveBytes) {
    builder.understates(
      `the profile has gaps: PyTorch counted ${formatSize(counted - builder.peakLiveBytes)} more at its peak than the events show`,
    );
  }
}
