// What a trace says by itself, whatever the setting: the sizes it asks for, and where it peaks.

import { ALLOC, eventAt, FREE, type Trace } from '../trace/trace.js';
import type { SizeClass } from './model.js';

const SMALLEST_CLASS_BITS = 9;

export interface Survey {
  sizes: SizeClass[];
  /** The first request at which the most is live, counted from 1. */
  peakEvent: number;
  /** That request's size, if it failed when recorded and so was never held. */
  unmetBytes: number;
}

export function survey(trace: Trace): Survey {
  const classes: SizeClass[] = [];
  let live = 0;
  let peak = { bytes: -1, peakEvent: 0, unmetBytes: 0 };
  for (let event = 0; event < trace.events; event++) {
    const { op, bytes } = eventAt(trace, event);
    if (op === FREE) {
      live -= bytes;
      continue;
    }
    const index = Math.max(0, Math.ceil(Math.log2(bytes)) - SMALLEST_CLASS_BITS);
    while (classes.length <= index) {
      classes.push({ upTo: 2 ** (SMALLEST_CLASS_BITS + classes.length), requests: 0, bytes: 0 });
    }
    classes[index].requests++;
    classes[index].bytes += bytes;
    if (live + bytes > peak.bytes) {
      peak = { bytes: live + bytes, peakEvent: event + 1, unmetBytes: op === ALLOC ? 0 : bytes };
    }
    if (op === ALLOC) live += bytes;
  }
  const sizes = classes.slice(classes.findIndex(({ requests }) => requests > 0));
  return { sizes, peakEvent: peak.peakEvent, unmetBytes: peak.unmetBytes };
}
