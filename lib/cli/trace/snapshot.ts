// PyTorch's memory snapshot, once parsed: `segments` show the end state, and `device_traces` the last events before it.

import { formatSize } from '../../common/size.js';
import type { Name, TraceBuilder } from './builder.js';
import { DataError, type Dict, type Filter, isDict, type Value } from './data.js';
import type { Devices } from './devices.js';
import { bad, deviceNumber, dicts, handle, list, numberOf, whole } from './fields.js';
import { keepTellingFrame, labelOf } from './frames.js';
import { formatCount, LIMITS } from './limits.js';

export const SNAPSHOT_FILTER: Filter = {
  keys: new Set([
    ...['segments', 'device_traces', 'device', 'stream', 'blocks', 'address', 'size', 'requested_size', 'state'],
    ...['action', 'addr', 'frames', 'filename', 'line', 'name', 'total_size', 'segment_pool_id', 'stitched_at'],
  ]),
  prune(key: string, list: Value[]): void {
    if (key === 'frames') keepTellingFrame(list);
  },
};

const FREES = new Set<Value | undefined>(['free_requested', 'free_completed', 'free']);
const SEGMENT_GROWTH = new Map<Value | undefined, number>([
  ['segment_alloc', 1],
  ['segment_map', 1],
  ['segment_free', -1],
  ['segment_unmap', -1],
]);
/** PyTorch reserves segments of up to 20 MiB for much smaller requests. */
const SPARE_SEGMENT_BYTES = 64 * 2 ** 20;
/** Stands for the line of a block that was live before the first entry. */
const BEFORE_TRACE = 0;

interface Block {
  readonly bytes: number;
  readonly stream: Name;
  readonly label: string;
}

export function readSnapshot(root: Value, devices: Devices): void {
  // `torch.cuda.memory_snapshot()` gives the segments alone.
  const snapshot = Array.isArray(root) && isDict(root[0]) && root[0].blocks ? { segments: root } : root;
  if (!isDict(snapshot) || !(snapshot.segments ?? snapshot.device_traces)) {
    throw new DataError(
      'not a trace: found no "segments" or "device_traces", as a PyTorch snapshot has, nor the "traceEvents" of a profile',
    );
  }
  const traces = list(snapshot.device_traces, 'device_traces');
  if (traces.length > LIMITS.device + 1) throw new DataError(`more than ${formatCount(LIMITS.device + 1)} devices`);
  const segments = dicts(snapshot.segments, 'segments');
  const blocks = liveAtEnd(segments);
  const segmentsOf = new Map<number, Dict[]>();
  for (const segment of segments) {
    const device = Number(segment.device ?? 0);
    if (!segmentsOf.get(device)?.push(segment)) segmentsOf.set(device, [segment]);
  }
  // A pickle can use one long list for every device, so each list is read once.
  const read = new Set<Value>();
  for (const device of devices.wanted([...tracedDevices(traces), ...blocks.keys()])) {
    const entries = read.has(traces[device]) ? [] : dicts(traces[device], `the trace of device ${device}`);
    read.add(traces[device]);
    readDevice(entries, blocks.get(device) ?? new Map(), segmentsOf.get(device) ?? [], devices.on(device));
  }
}

function readDevice(entries: Dict[], atEnd: Map<Name, Block>, own: Dict[], builder: TraceBuilder): void {
  const early = [...liveAtStart(entries, atEnd)].sort(([a], [b]) => Number(a) - Number(b));
  for (const [address, { bytes, stream, label }] of early) builder.alloc(BEFORE_TRACE, address, bytes, stream, label);
  play(entries, builder);

  const reserved = reservedBefore(entries, own);
  const reason = whyPeakIsMissing(entries, reserved, builder.peakLiveBytes);
  // A history with nothing live or reserved before it is whole, however short.
  const isWhole = early.length === 0 && reserved <= 0;
  if (reason && !isWhole) builder.understates(reason);
  if (own.some(isPrivate)) {
    builder.understates(
      'the snapshot has private pools, as CUDA graphs do; a replay reuses their free memory, and the program cannot',
    );
  }
}

function tracedDevices(traces: Value[]): number[] {
  const traced = new Set([...new Set(traces)].filter((each) => list(each, "a device's trace").some(isEvent)));
  return traces.flatMap((each, device) => (traced.has(each) ? [device] : []));
}

/** Entries about segments are PyTorch's own placement, which a replay makes afresh. */
function isEvent(entry: Value): boolean {
  return isDict(entry) && (entry.action === 'alloc' || entry.action === 'oom' || FREES.has(entry.action));
}

/** By device, then by address. */
function liveAtEnd(segments: Dict[]): Map<number, Map<Name, Block>> {
  const devices = new Map<number, Map<Name, Block>>();
  let count = 0;
  for (const [index, segment] of segments.entries()) {
    const where = `segment ${index + 1}`;
    const device = deviceNumber(segment.device ?? 0, 'device', where);
    const blocks = dicts(segment.blocks, `${where}: blocks`);
    count += blocks.length;
    if (count > LIMITS.liveBuffers) throw new DataError(`more than ${formatCount(LIMITS.liveBuffers)} blocks`);
    let offset = 0;
    for (const block of blocks) {
      const size = whole(block.size, 'size', where);
      if (typeof block.state !== 'string') throw bad(block.state, 'state', where, 'text');
      if (block.state === 'active_allocated') {
        // Before PyTorch 2.1, a block had no address of its own.
        const home = block.address ?? whole(segment.address, 'address', where) + offset;
        // In our own snapshots, the pieces of a stitched buffer add up to it.
        const address = handle(block.stitched_at ?? home, 'address', where);
        const live = devices.get(device) ?? new Map<Name, Block>();
        if (live.has(address) && block.stitched_at === undefined) {
          throw new DataError(`${where}: two live blocks have the address ${address}`);
        }
        live.set(address, {
          bytes: (live.get(address)?.bytes ?? 0) + whole(block.requested_size ?? size, 'requested_size', where),
          stream: handle(segment.stream ?? 0, 'stream', where),
          label: labelOf(block.frames),
        });
        devices.set(device, live);
      }
      offset += size;
    }
  }
  return devices;
}

/**
 * What the trace frees without having allocated it, and what is live at the end without the trace having touched it.
 */
function liveAtStart(entries: Dict[], atEnd: Map<Name, Block>): Map<Name, Block> {
  const live = new Map(atEnd);
  const seen = new Set<Name>();
  for (const [index, entry] of entries.entries()) {
    const where = `entry ${index + 1}`;
    if (entry.action !== 'alloc' && !FREES.has(entry.action)) continue;
    const address = handle(entry.addr, 'addr', where);
    if (seen.has(address)) continue;
    seen.add(address);
    // A free's frames may be those of whoever freed, so they make no label.
    if (entry.action === 'alloc') live.delete(address);
    else live.set(address, { ...request(entry, where), label: '' });
  }
  return live;
}

function play(entries: Dict[], builder: TraceBuilder): void {
  let lostFrees = 0;
  for (const [index, entry] of entries.entries()) {
    const line = index + 1;
    const where = `entry ${line}`;
    if (typeof entry.action !== 'string') throw bad(entry.action, 'action', where, 'text');
    if (entry.action === 'oom') {
      const { bytes, stream, label } = request(entry, where);
      builder.failed(line, bytes, stream, label);
    } else if (isEvent(entry)) {
      const address = handle(entry.addr, 'addr', where);
      // PyTorch logs a free twice, when it is requested and when it completes. The first entry counts.
      if (builder.isLive(address)) {
        builder.free(line, address);
        if (entry.action === 'alloc') lostFrees++;
      }
      if (entry.action !== 'alloc') continue;
      const { bytes, stream, label } = request(entry, where);
      builder.alloc(line, address, bytes, stream, label);
    }
  }
  if (lostFrees > 0) {
    builder.warn(
      null,
      `the history has gaps: freed ${formatCount(lostFrees)} of its blocks where the address was reused`,
    );
  }
}

function request(entry: Dict, where: string): Block {
  return {
    bytes: whole(entry.size, 'size', where),
    stream: handle(entry.stream ?? 0, 'stream', where),
    label: labelOf(entry.frames),
  };
}

/** Says why the history can't be taken to show the program's peak, if there is a sign of that. */
function whyPeakIsMissing(entries: Dict[], reserved: number, peakBytes: number): string | undefined {
  if (!entries.some(isEvent)) return 'the snapshot has no history, so this is only what was live when it was taken';
  // PyTorch keeps only the last `max_entries` entries, and its older interface keeps one by default.
  if (entries.length === 1 || !entries.some(({ action }) => action === 'alloc')) {
    return "the snapshot's history is too short to show the peak, so this is little more than what was live when it was taken";
  }
  if (reserved <= 2 * peakBytes + SPARE_SEGMENT_BYTES) return undefined;
  return (
    `PyTorch already held ${formatSize(reserved)} when the snapshot's history begins, ` +
    `and the history needs only ${formatSize(peakBytes)}, so the peak probably came before it`
  );
}

/** What PyTorch had reserved when the history begins. */
function reservedBefore(entries: Dict[], segments: Dict[]): number {
  let reserved = segments.reduce((sum, { total_size }) => sum + bytesOrZero(total_size), 0);
  for (const { action, size } of entries) reserved -= (SEGMENT_GROWTH.get(action) ?? 0) * bytesOrZero(size);
  return reserved;
}

function isPrivate({ segment_pool_id: id }: Dict): boolean {
  return Array.isArray(id) && (numberOf(id[0]) > 0 || numberOf(id[1]) > 0);
}

function bytesOrZero(value: Value | undefined): number {
  return Number.isSafeInteger(numberOf(value)) ? numberOf(value) : 0;
}
