// What a command must say when it replays several streams on the host backend.

import { eventAt, FREE, type Trace } from './trace/trace.js';

/** The streams that have requests. `trace.streams` counts the default stream even if nothing uses it. */
export function streamsInUse(trace: Trace): number {
  if (trace.streams === 1) return 1;
  const used = new Set<number>();
  for (let index = 0; index < trace.events; index++) {
    const { op, stream } = eventAt(trace, index);
    if (op !== FREE) used.add(stream);
  }
  return used.size;
}

/** One paragraph for several streams, and none for one. */
export function streamsCaveat(streams: number): string[] {
  if (streams <= 1) return [];
  return [
    `The trace has ${streams} streams, and a GPU may need much more than is shown here. The host backend finishes work at\n` +
      'once, so it reuses memory that a busy stream would still hold: on a GPU, each busy stream can need its own peak.',
  ];
}
