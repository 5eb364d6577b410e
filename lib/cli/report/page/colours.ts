// One meaning for each colour, across all the charts.

import type { Outcome } from '../model.js';

export const LIVE = '#3b78c3';
export const LIVE_FILL = '#9dbfe6';
export const ASLEEP = '#e4e0f2';
export const CACHED = '#f6d9a8';
export const RESERVED = '#c77c11';
export const PENDING = '#a9b0ba';
export const FAILURE = '#c62f35';
export const INK = '#1d2733';
export const MUTED = '#5b6675';
export const GRID = '#e8ebef';

const LABELS = ['#1b9e8a', '#8a5cc2', '#d36a9f', '#6a9a2d', '#62bde0', '#86594a'];

export type Palette = (label: string | undefined) => string;

/** The biggest labels get a colour each, the same under both settings. */
export function paletteOf(outcomes: readonly Outcome[]): Palette {
  const holders = outcomes.flatMap(({ moment }) => moment.holders).sort((a, b) => b.bytes - a.bytes);
  const labels = [...new Set(holders.flatMap(({ label }) => label ?? []))];
  return (label) => (label === undefined ? LIVE : (LABELS[labels.indexOf(label)] ?? LIVE));
}
