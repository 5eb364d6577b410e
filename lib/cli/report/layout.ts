// Boils a snapshot down to an address map and its biggest holders.

import type { SnapshotBlock as Block, SnapshotSegment as Segment } from '../../observe/snapshot.js';
import type { Holder, Moment, Span } from './model.js';

export type Layout = Omit<Moment, 'event' | 'line' | 'unmetBytes'>;

/** About one span for each pixel of the map's rows. */
const MAP_RESOLUTION = 8000;
const HOLDERS = 10;
const LABEL_LENGTH = 200;

const isLive = (block: Block): boolean => block.state === 'active_allocated';
const labelOf = (block: Block): string | undefined => block.frames[0]?.name || undefined;
const sum = <T>(items: readonly T[], of: (item: T) => number): number => items.reduce((n, item) => n + of(item), 0);

function clip(label: string | undefined): string | undefined {
  return label !== undefined && label.length > LABEL_LENGTH ? `${label.slice(0, LABEL_LENGTH)}…` : label;
}

export function layoutOf(segments: readonly Segment[]): Layout {
  const blocks = segments.flatMap((segment) => segment.blocks);
  const buffers = buffersOf(blocks.filter(isLive));
  const holders = holdersOf(buffers.values());
  const others = holders.slice(HOLDERS);
  const grain = blocks.length > MAP_RESOLUTION ? sum(blocks, ({ size }) => size) / MAP_RESOLUTION : 0;
  return {
    segments: segments.length,
    largestFreeBytes: blocks.reduce((most, { state, size }) => (state === 'inactive' ? Math.max(most, size) : most), 0),
    spans: spansOf(segments, grain, buffers),
    holders: holders.slice(0, HOLDERS).map((holder) => ({ ...holder, label: clip(holder.label) })),
    otherHolders: { buffers: sum(others, ({ buffers }) => buffers), bytes: sum(others, ({ bytes }) => bytes) },
  };
}

/** By address. The pieces of a stitched buffer are joined. */
function buffersOf(live: readonly Block[]): Map<number, Block> {
  const buffers = new Map<number, Block>();
  for (const block of live) {
    const address = block.stitched_at ?? block.address;
    const requested_size = block.requested_size + (buffers.get(address)?.requested_size ?? 0);
    buffers.set(address, block.stitched_at === undefined ? block : { ...block, requested_size });
  }
  return buffers;
}

/** Joins neighbours smaller than `grain`, so that the page's size does not grow with the number of buffers. */
function spansOf(segments: readonly Segment[], grain: number, buffers: Map<number, Block>): Span[] {
  const spans: Span[] = [];
  for (const [index, segment] of segments.toSorted((a, b) => a.address - b.address).entries()) {
    for (const block of segment.blocks) {
      const label = clip(labelOf(block));
      let span = spans.at(-1);
      if (!span || span.bytes >= grain || block.size >= grain) {
        const offset = block.address - segment.address;
        span = { segment: index + 1, offset, blocks: 0, bytes: 0, liveBytes: 0, pendingBytes: 0 };
        spans.push(span);
      }
      span.blocks++;
      span.bytes += block.size;
      if (block.state === 'active_pending_free') span.pendingBytes += block.size;
      if (!isLive(block)) continue;
      span.label = span.liveBytes === 0 || span.label === label ? label : undefined;
      span.liveBytes += block.size;
      if (block.stitched_at !== undefined) span.pieceOf = buffers.get(block.stitched_at)?.requested_size;
    }
  }
  return spans;
}

function holdersOf(live: Iterable<Block>): Holder[] {
  const holders = new Map<string | number, Holder>();
  for (const block of live) {
    const label = labelOf(block);
    const key = label ?? block.requested_size;
    const holder = holders.get(key) ?? { label, buffers: 0, bytes: 0 };
    holder.buffers++;
    holder.bytes += block.requested_size;
    holders.set(key, holder);
  }
  return [...holders.values()].sort((a, b) => b.bytes - a.bytes);
}
