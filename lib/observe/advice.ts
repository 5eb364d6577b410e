// What to do about a request that did not fit. Each remedy is offered only if the figures say that it is enough.

import { type DeviceMemory, native } from '../binding/native.js';
import { formatSize } from '../common/size.js';
import type { Stats } from '../common/types.js';
import type { Pool } from '../pools/pool.js';

const MiB = 1024 ** 2;
const PAGE = 2 * MiB;

/** As `OutOfMemoryError` describes them. */
export interface Figures {
  requestedBytes: number;
  stats: Stats;
  deviceFreeBytes: number | null;
  deviceTotalBytes: number;
  strandedBytes: number;
  otherBytes: number | null;
  unreachableBytes: number;
  unclaimedBytes: number;
}

/** What the program would have asked for next is not known. */
const lowerBound = (option: string, figures: string): string =>
  `That covers only this request, so it is a lower bound. To find the whole need, run once with a generous ${option}, and read ${figures}.peakReservedBytes.`;

/** `formatSize` rounds, and a setting that is a little off would fail again. */
const exactly = (bytes: number): string => (bytes % 1024 ** 3 === 0 ? formatSize(bytes) : `${bytes / MiB} MiB`);
const roundUp = (bytes: number, step: number): number => Math.ceil(bytes / step) * step;

/** For memory that is stranded beside live buffers, where `compact()` cannot reach it. */
function adviseOnStranding({ stats, requestedBytes }: Figures): string {
  if (stats.virtualMemory || stats.splitThreshold === PAGE || stats.recycleThreshold === PAGE) {
    return 'Live buffers are scattered through the cache, which no threshold can help. Give the long-lived ones an Allocator of their own.';
  }
  const size = Math.max(PAGE, Math.min(512 * MiB, 2 ** Math.floor(Math.log2(requestedBytes))));
  const alreadyLower = stats.splitThreshold !== null && stats.splitThreshold <= size;
  const suggested = alreadyLower ? PAGE : size;
  return `Set splitThreshold to '${formatSize(suggested)}' from the start, so that large blocks are not cut up by smaller requests.`;
}

/** For live memory that no buffer object stands for. */
function adviseOnOrphans({ unreachableBytes, unclaimedBytes }: Figures, pool: Pool): string {
  const why =
    pool.collect === 'all'
      ? 'They are kept until the event loop turns, as their pointers were just read.'
      : 'The collector leaves them alone, as their addresses may still be in use. freeAll() frees them.';
  const dropped = `\`using\` or a scope would have freed ${formatSize(unreachableBytes)} in dropped buffers. ${why}`;
  const unclaimed = `Tokens that nobody has claimed hold ${formatSize(unclaimedBytes)}. freeAll() frees them, and transfer(worker) frees one when its worker exits.`;
  return [unreachableBytes > 0 && dropped, unclaimedBytes > 0 && unclaimed].filter(Boolean).join(' ');
}

export function advise(figures: Figures, pool: Pool, device: DeviceMemory): string {
  const { otherPoolBytes, headroomBytes, lentBytes } = device;
  const { stats, requestedBytes, deviceTotalBytes, strandedBytes, otherBytes } = figures;
  const host = stats.backend === 'host';
  // Memory is reserved in whole pages. Pinned segments are rounded up by less than 1%.
  const growth = pool.pinned ? roundUp(requestedBytes * 1.01, PAGE) : roundUp(requestedBytes, PAGE);
  const live = stats.allocatedBytes + requestedBytes;
  const needed = stats.reservedBytes - stats.releasableBytes + growth;
  const available = deviceTotalBytes - (otherBytes ?? 0);
  const ownLimit = stats.limitBytes - lentBytes;
  const room = Math.min(ownLimit, available - headroomBytes);

  const limitName = pool.pinned ? 'pinnedLimit' : 'limit';
  const statsCall = pool.pinned ? 'pinnedStats()' : pool.shared ? 'stats()' : 'allocator.stats()';
  if (stats.limitBytes > 0 && stats.limitBytes <= 100) {
    const percent = stats.limitBytes === 1 ? 100 : stats.limitBytes;
    return `${limitName} is ${formatSize(stats.limitBytes)}, as a bare number counts bytes. For a share, write '${percent}%'.`;
  }
  if (stats.asleep && requestedBytes !== device.absentBytes) {
    return `The allocator is asleep, and there is no room now for the ${formatSize(device.absentBytes)} that it needs to wake. allocAsync() and use() wait for room.`;
  }
  const orphanedBytes = figures.unreachableBytes + figures.unclaimedBytes;
  if (orphanedBytes > 0 && live - orphanedBytes <= room) return adviseOnOrphans(figures, pool);
  if (pool.pinned && native.freedViewBytes() > 0 && live <= room) {
    return `Views of \`bytes\` still hold ${formatSize(native.freedViewBytes())} of freed buffers. Let go of them, or use write() and read().`;
  }
  if (pool.retains && live <= room && strandedBytes >= PAGE) {
    return 'A retaining allocator cannot give back its idle memory to get it anew, and what a capture freed serves only captures. Capture the largest graph first, or close it and capture anew.';
  }
  if (stats.pendingBytes > 0 && (needed <= room || (live <= room && stats.pendingBytes >= requestedBytes))) {
    return "Freed memory is waiting on another library's stream, on a graph capture, or on a process that still has a shared buffer open. Call emptyCache() once no capture is running.";
  }
  if (pool.pinned && !host && needed <= stats.limitBytes) {
    return 'The driver will pin no more, though pinnedLimit allows it: this platform caps pinned memory, as WSL2 and Windows do. Hold less of it at once, or copy in parts.';
  }
  const compactable = needed > room ? pool.compactableBytes() : 0;
  if (compactable > 0 && needed - compactable <= room) {
    return `Call compact()${pool.shared ? '' : ' on this Allocator'}, which would give back ${formatSize(compactable)} from partly used handles. onPressure can do that for you.`;
  }
  if (headroomBytes > 0 && needed > room && needed <= Math.min(ownLimit, available)) {
    return `Lower headroom to ${exactly(Math.floor((available - needed) / MiB) * MiB)}, or hold less at once. That covers only this request. To find the whole need, run once without headroom, and read ${statsCall}.peakReservedBytes.`;
  }
  const stranding = !pool.pinned && live <= room && strandedBytes >= PAGE;
  // The host backend is as large as its limit.
  if (needed + (host ? headroomBytes : 0) > ownLimit && (host || needed <= available)) {
    const enough = roundUp(needed + lentBytes + (host ? headroomBytes : 0), MiB);
    const alsoHeadroom = !host && needed + headroomBytes > available ? ' and turn headroom off' : '';
    const raise = `Raise ${limitName} to ${exactly(enough)}${alsoHeadroom}, or hold less at once. ${lowerBound(limitName, statsCall)}`;
    return stranding ? `${adviseOnStranding(figures)} Or: ${raise}` : raise;
  }
  if (stranding) return adviseOnStranding(figures);
  if (requestedBytes > deviceTotalBytes)
    return 'The request is larger than the device, so no setting can help. Ask for less.';
  const fitsAlone = needed + headroomBytes <= deviceTotalBytes;
  const alsoLimit =
    needed > ownLimit ? ` Raise limit to ${exactly(roundUp(needed + lentBytes, MiB))} too, at the least.` : '';
  if (otherPoolBytes > 0 && fitsAlone && needed + headroomBytes <= available + otherPoolBytes) {
    return `This process's other pools hold ${formatSize(otherPoolBytes)} on the device. Free their buffers, or close an Allocator.${alsoLimit}`;
  }
  if (fitsAlone && (otherBytes ?? 0) > 0) {
    return `It would fit if others held less. Give other processes and libraries a limit, or stop them.${alsoLimit}`;
  }
  if (stats.allocatedBytes === 0 && fitsAlone) {
    return 'The driver refused although this pool holds nothing. Other processes may have filled the memory, or left no room for a context.';
  }
  return 'Live buffers fill the memory, so no threshold can help. Use smaller batches, or free sooner; captureStacks shows who holds it.';
}
