// What the uPlot charts share.

import uPlot from 'uplot';
import { GRID, MUTED } from './colours.js';
import { element, onWidth } from './dom.js';
import { formatSize } from './text.js';

const AXIS: uPlot.Axis = { stroke: MUTED, grid: { stroke: GRID, width: 1 }, ticks: { stroke: GRID, width: 1 } };
const compact = new Intl.NumberFormat('en-US', { notation: 'compact', maximumSignificantDigits: 5 });

export const BYTES_AXIS: uPlot.Axis = {
  ...AXIS,
  size: 70,
  incrs: Array.from({ length: 70 }, (_, bits) => 2 ** bits),
  values: (_, ticks) => ticks.map(formatSize),
};

export const COUNT_AXIS: uPlot.Axis = {
  ...AXIS,
  size: 32,
  incrs: Array.from({ length: 10 }, (_, digits) => [1, 2, 5].map((step) => step * 10 ** digits)).flat(),
  values: (_, ticks) => ticks.map((tick) => compact.format(tick)),
};

export const SECONDS_AXIS: uPlot.Axis = { ...AXIS, size: 32, values: (_, ticks) => ticks.map((tick) => `${tick} s`) };

/** Bytes, drawn as steps. With an `align` of 1 a level lasts until the next point, and with -1 since the one before. */
export const area = (label: string, stroke: string, fill: string, align: 1 | -1 = 1): uPlot.Series => ({
  label,
  stroke,
  fill,
  paths: uPlot.paths.stepped?.({ align }),
  points: { show: false },
  value: (_, bytes) => (bytes == null ? '–' : formatSize(bytes)),
});

export function chart(
  height: number,
  options: Omit<uPlot.Options, 'width' | 'height'>,
  data: uPlot.AlignedData,
): HTMLElement {
  const holder = element('div', 'chart');
  const plot = new uPlot({ ...options, width: 400, height }, data, holder);
  // The chart is resized a frame later, since a legend that wraps would resize the holder from inside its own observer.
  onWidth(holder, (width) => requestAnimationFrame(() => plot.setSize({ width, height })));
  return holder;
}
