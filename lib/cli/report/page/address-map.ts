// The pool's blocks in address order, wrapped like lines of text.

import type { Moment, Span } from '../model.js';
import { CACHED, FAILURE, INK, type Palette, PENDING } from './colours.js';
import { element, onWidth, swatch } from './dom.js';
import { counted, formatCount, formatSize } from './text.js';

const ROWS = 12;
const ROW_PITCH = 17;
const ROW_HEIGHT = 14;
const HINT = 'Point at a block for its size and label.';

const total = (spans: readonly Span[], field: 'bytes' | 'liveBytes' | 'pendingBytes'): number =>
  spans.reduce((bytes, span) => bytes + span[field], 0);

/** Maps that are given the same `scale` can be compared by eye. */
export function mapScale(moments: readonly Moment[]): number {
  return Math.max(1, ...moments.map(({ spans, unmetBytes }) => drawnBytes(spans, unmetBytes)));
}

/** A request far larger than the pool is cut short, or it would squeeze the pool out of sight. */
function drawnBytes(spans: readonly Span[], unmetBytes: number): number {
  const reserved = total(spans, 'bytes');
  return reserved + Math.min(unmetBytes, 3 * reserved);
}

export function addressMap(moment: Moment, scale: number, palette: Palette): HTMLElement {
  const { spans, unmetBytes } = moment;
  if (spans.length === 0) return element('p', 'note', 'The pool holds no memory at this point.');
  const rowBytes = scale / ROWS;
  const canvas = element('canvas');
  canvas.role = 'img';
  canvas.ariaLabel = `Address map of ${counted(moment.segments, 'segment')}`;
  canvas.style.height = `${ROWS * ROW_PITCH}px`;
  onWidth(canvas, (width) => draw(canvas, width, moment, rowBytes, palette));

  const readout = element('p', 'note readout', HINT);
  canvas.onpointermove = ({ offsetX, offsetY }) => {
    let rest = (Math.floor(offsetY / ROW_PITCH) + offsetX / canvas.clientWidth) * rowBytes;
    const span = spans.find(({ bytes }) => {
      rest -= bytes;
      return rest < 0;
    });
    readout.textContent = span ? describe(span) : HINT;
  };
  canvas.onpointerleave = () => readout.replaceChildren(HINT);

  const [reserved, live, pending] = [total(spans, 'bytes'), total(spans, 'liveBytes'), total(spans, 'pendingBytes')];
  const key = (colour: string, name: string, bytes: number): HTMLElement[] =>
    bytes > 0 ? [element('span', '', swatch(colour), `${name} ${formatSize(bytes)}`)] : [];
  const liveColours = [...new Set(spans.flatMap(({ liveBytes, label }) => (liveBytes > 0 ? palette(label) : [])))];
  const legend = element(
    'p',
    'legend',
    ...key(stripes(liveColours), 'Live', live),
    ...key(CACHED, 'Cached', reserved - live - pending),
    ...key(PENDING, 'Pending', pending),
    ...key(FAILURE, 'Failed request', unmetBytes),
  );
  return element('div', 'map', canvas, legend, readout);
}

function stripes(colours: readonly string[]): string {
  const stops = colours.map((colour, i) => `${colour} 0 ${(100 * (i + 1)) / colours.length}%`);
  return `linear-gradient(90deg, ${stops.join(', ')})`;
}

function describe({ segment, offset, blocks, bytes, liveBytes, pendingBytes, label, pieceOf }: Span): string {
  const live = pieceOf === undefined ? 'live' : `live, a piece of a stitched buffer of ${formatSize(pieceOf)}`;
  const state = liveBytes > 0 ? live : pendingBytes > 0 ? 'pending' : 'cached';
  const what = blocks > 1 ? `in ${counted(blocks, 'block')} (${formatSize(liveBytes)} live)` : state;
  const where = `segment ${formatCount(segment)} + ${formatSize(offset)}`;
  return `${formatSize(bytes)} ${what}, at ${where}${label === undefined ? '' : `: ${label}`}`;
}

function draw(canvas: HTMLCanvasElement, cssWidth: number, moment: Moment, rowBytes: number, palette: Palette): void {
  const unit = devicePixelRatio;
  canvas.width = cssWidth * unit;
  canvas.height = ROWS * ROW_PITCH * unit;
  const { width } = canvas;
  const context = canvas.getContext('2d');
  if (!context) return;
  // Positions are whole pixels along the rows laid end to end, so that neighbours leave no seams.
  const pixelOf = (bytes: number): number => Math.round((bytes / rowBytes) * width);
  const paint = (colour: string, from: number, to: number): void => {
    context.fillStyle = colour;
    for (let row = Math.floor(from / width); row * width < to; row++) {
      context.fillRect(from - row * width, row * ROW_PITCH * unit, to - from, ROW_HEIGHT * unit);
    }
  };
  let start = 0;
  for (const { offset, bytes, liveBytes, pendingBytes, label } of moment.spans) {
    const [from, liveEnd, pendingEnd, to] = [0, liveBytes, liveBytes + pendingBytes, bytes].map((at) =>
      pixelOf(start + at),
    );
    paint(palette(label), from, liveEnd);
    paint(PENDING, liveEnd, pendingEnd);
    paint(CACHED, pendingEnd, to);
    // An edge on a narrow block would hide its colour.
    if (to - from >= 4 * unit) paint(offset === 0 ? INK : '#ffffff80', from, from + unit);
    start += bytes;
  }
  paint(FAILURE, pixelOf(start), pixelOf(drawnBytes(moment.spans, moment.unmetBytes)));
}
