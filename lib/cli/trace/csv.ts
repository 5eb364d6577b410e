// Our own format: `op,id,bytes,stream`, with columns found by name and unknown ones ignored.

import type { Name, TraceBuilder } from './builder.js';
import { quote } from './error.js';
import { LIMITS } from './limits.js';
import { columnOf, type Header, type TableFormat } from './table.js';
import { CellError, isMissing, name, wholeNumber } from './values.js';

/** The apostrophes with which the recorder keeps a spreadsheet from running a label as a formula. */
const ESCAPE = /(^|;)'(?=[ "]*[=+\-@'])/g;

export function csvFormat(builder: TraceBuilder): TableFormat {
  return {
    required: ['op', 'id', 'bytes'],
    optional: ['stream', 'device', 'escaped', 'label'],
    open: (header) => rowHandler(builder, header),
  };
}

function rowHandler(builder: TraceBuilder, header: Header): (cells: string[], line: number) => void {
  const { delimiter } = header;
  const column = (title: string): ((cells: string[]) => string) => columnOf(header, title);
  const [opCell, idCell, bytesCell, streamCell, deviceCell] = ['op', 'id', 'bytes', 'stream', 'device'].map(column);
  const [labelCell, escapedCell] = ['label', 'escaped'].map(column);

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

  return (cells, line) => {
    switch (opCell(cells).trim().toLowerCase()) {
      case 'a':
        return builder.alloc(line, id(cells), bytes(cells), stream(cells), device(cells), label(cells));
      case 'f':
        return builder.free(line, id(cells), device(cells));
      case 'e':
        return void builder.mayGrow(line, id(cells), bytes(cells), device(cells));
      case 'r':
        return builder.resize(line, id(cells), bytes(cells), device(cells));
      case 'x':
        return builder.failed(line, bytes(cells), stream(cells), device(cells), label(cells));
      case 'm':
        return builder.mark();
      default:
        throw new CellError(`op must be a, f, e, r, x or m, received ${quote(opCell(cells))}`);
    }
  };
}
