// Our own format: `op,id,bytes,stream`, with columns found by name and unknown ones ignored.

import type { Name, TraceBuilder } from './builder.js';
import type { Devices } from './devices.js';
import { quote } from './error.js';
import { History } from './history.js';
import { LIMITS } from './limits.js';
import { columnOf, type Header, type TableFormat } from './table.js';
import { CellError, isMissing, name, wholeNumber } from './values.js';

/** The apostrophes with which the recorder keeps a spreadsheet from running a label as a formula. */
const ESCAPE = /(^|;)'(?=[ "]*[=+\-@'])/g;

export function csvFormat(devices: Devices): TableFormat {
  return {
    required: ['op', 'id', 'bytes'],
    optional: ['stream', 'device', 'escaped', 'label'],
    open: (header) => rowHandler(devices, header),
  };
}

function rowHandler(devices: Devices, header: Header): (cells: string[], line: number) => void {
  const { delimiter } = header;
  const column = (title: string): ((cells: string[]) => string) => columnOf(header, title);
  const [opCell, idCell, bytesCell, streamCell, deviceCell] = ['op', 'id', 'bytes', 'stream', 'device'].map(column);
  const [labelCell, escapedCell, poolCell, timeCell] = ['label', 'escaped', 'pool', 'time_us'].map(column);

  const label = (cells: string[]): string => {
    const text = labelCell(cells).trim();
    return escapedCell(cells) !== '' && Number(escapedCell(cells)) === 1 ? text.replace(ESCAPE, '$1').trim() : text;
  };
  const id = (cells: string[]): Name => name(idCell(cells), 'id');
  const bytes = (cells: string[]): number => wholeNumber(bytesCell(cells), 'bytes', delimiter);
  const stream = (cells: string[]): Name => (isMissing(streamCell(cells)) ? 0 : name(streamCell(cells), 'stream'));
  const device = (cells: string[]): number | undefined => {
    if (isMissing(deviceCell(cells))) return undefined;
    const index = wholeNumber(deviceCell(cells), 'device', delimiter);
    if (index > LIMITS.device) throw new CellError(`device must be at most ${LIMITS.device}, received ${index}`);
    return index;
  };

  // Until a row says what a pool holds, these two may be somebody's own columns, with other meanings.
  let hasHistory = false;
  const optional = (cell: string, title: string): number =>
    !hasHistory || isMissing(cell) ? 0 : wholeNumber(cell, title, delimiter);
  const pool = (cells: string[]): number => optional(poolCell(cells), 'pool');
  const timed = (cells: string[], builder = devices.on(device(cells))): TraceBuilder => {
    builder.history?.advanceTo(optional(timeCell(cells), 'time_us'));
    return builder;
  };
  const history = (cells: string[]): History => {
    hasHistory = true;
    devices.on(device(cells)).history ??= new History();
    return timed(cells).history as History;
  };
  const ownerOf = (cells: string[], line: number): TraceBuilder => {
    const builder = devices.find(line, id(cells), device(cells));
    if (!builder) throw new CellError(`id ${quote(String(id(cells)))} is resized, but is not live`);
    return timed(cells, builder);
  };

  return (cells, line) => {
    const op = opCell(cells).trim().toLowerCase();
    switch (op) {
      case 'a':
        return timed(cells).alloc(line, id(cells), bytes(cells), stream(cells), label(cells), pool(cells));
      case 'f':
        if (hasHistory) timed(cells);
        return devices.free(line, id(cells), device(cells));
      case 'e':
        return void ownerOf(cells, line).mayGrow(line, id(cells), bytes(cells));
      case 'r':
        return ownerOf(cells, line).resize(line, id(cells), bytes(cells));
      case 'l':
        return devices.find(line, id(cells), device(cells))?.relabel(id(cells), label(cells));
      case 'x':
        return timed(cells).failed(line, bytes(cells), stream(cells), label(cells));
      case 'm':
        return devices.mark();
      case 'h':
        return history(cells).setReserved(pool(cells), bytes(cells));
      case 's':
      case 'w':
        return history(cells).setAsleep(pool(cells), op === 's');
      default:
        throw new CellError(`op must be a, f, e, r, l, x, m, h, s or w, received ${quote(opCell(cells))}`);
    }
  };
}
