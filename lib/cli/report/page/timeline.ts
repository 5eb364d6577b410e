// Live and reserved memory over the trace. Both settings share their scales, cursor and zoom.

import type uPlot from 'uplot';
import type { Outcome, Report } from '../model.js';
import { area, BYTES_AXIS, COUNT_AXIS, chart } from './chart.js';
import { CACHED, FAILURE, INK, LIVE, LIVE_FILL, RESERVED } from './colours.js';
import { formatCount, formatSize } from './text.js';

/** A limit further above the data than this would flatten it. */
const LIMIT_IN_VIEW = 1.5;

export function timelineChart(outcome: Outcome, { events, outcomes }: Report): HTMLElement {
  const needed = Math.max(1, ...outcomes.map((each) => each.peakReservedBytes));
  const limits = outcomes.map(({ limit, failure }) =>
    limit && (failure || limit <= needed * LIMIT_IN_VIEW) ? limit : 0,
  );
  const top = Math.max(needed, ...limits) * 1.12;
  const align = outcome.timeline.eventsPerPoint === 1 ? 1 : -1;
  // A replay that stopped early gets an empty last point, so that both charts span the whole trace.
  const { timeline } = outcome;
  const padded = (values: number[], last: number | null): (number | null)[] =>
    timeline.events.at(-1) === events ? values : [...values, last];
  return chart(
    230,
    {
      scales: { x: { time: false }, y: { range: [0, top] } },
      axes: [COUNT_AXIS, BYTES_AXIS],
      cursor: { y: false, sync: { key: 'timeline' } },
      series: [
        { label: 'Event', value: (_, event) => (event == null ? '–' : formatCount(event)) },
        area('Reserved', RESERVED, CACHED, align),
        area('Live', LIVE, LIVE_FILL, align),
      ],
      hooks: { draw: [(plot) => annotate(plot, outcome)] },
    },
    [padded(timeline.events, events) as number[], padded(timeline.reserved, null), padded(timeline.live, null)],
  );
}

function annotate(plot: uPlot, { limit, moment, failure }: Outcome): void {
  const { ctx, bbox } = plot;
  const { left, top, width, height } = bbox;
  const unit = devicePixelRatio;
  const rule = (colour: string, x1: number, y1: number, x2: number, y2: number): void => {
    ctx.strokeStyle = ctx.fillStyle = colour;
    ctx.beginPath();
    ctx.moveTo(x1, y1);
    ctx.lineTo(x2, y2);
    ctx.stroke();
  };
  ctx.save();
  ctx.font = `${12 * unit}px system-ui, sans-serif`;
  ctx.textBaseline = 'bottom';
  ctx.lineWidth = unit;
  ctx.setLineDash([4 * unit, 3 * unit]);
  const y = limit === null ? -1 : plot.valToPos(limit, 'y', true);
  if (limit !== null && y >= top) {
    rule(INK, left, y, left + width, y);
    ctx.textAlign = 'left';
    ctx.fillText(`limit ${formatSize(limit)}`, left + 4 * unit, y - 2 * unit);
  }
  const x = plot.valToPos(moment.event, 'x', true);
  if (x >= left && x <= left + width + 1) {
    rule(failure ? FAILURE : INK, x, top, x, top + height);
    ctx.textAlign = x > left + width * 0.85 ? 'right' : 'center';
    ctx.fillText(failure ? 'out of memory' : 'peak', x, top - 2 * unit);
  }
  ctx.restore();
}
