// The log of RMM's logging resource adaptor: `Thread,Time,Action,Pointer,Size,Stream`.

import type { Name } from './builder.js';
import type { Devices } from './devices.js';
import { quote } from './error.js';
import { columnOf, type Header, type TableFormat } from './table.js';
import { CellError, isMissing, name, wholeNumber } from './values.js';

/** CUDA's handles for the legacy default stream, and for each thread's own. */
const LEGACY_STREAM = 1;
const PER_THREAD_STREAM = 2;

export function rmmFormat(devices: Devices): TableFormat {
  return {
    required: ['action', 'pointer', 'size'],
    optional: ['stream', 'thread'],
    open: (header) => rowHandler(devices, header),
  };
}

function rowHandler(devices: Devices, header: Header): (cells: string[], line: number) => void {
  const titles = ['action', 'pointer', 'size', 'stream', 'thread'];
  const [actionCell, pointerCell, sizeCell, streamCell, threadCell] = titles.map((title) => columnOf(header, title));

  const bytes = (cells: string[]): number => wholeNumber(sizeCell(cells), 'size', header.delimiter);
  const stream = (cells: string[]): Name => {
    const handle = isMissing(streamCell(cells)) ? 0 : address(streamCell(cells), 'stream');
    if (handle === PER_THREAD_STREAM) return `thread ${name(threadCell(cells) || '0', 'thread')}`;
    return handle === LEGACY_STREAM ? 0 : handle;
  };

  // Every empty buffer has the null pointer, so those can't be paired, and they hold nothing.
  return (cells, line) => {
    switch (actionCell(cells).trim().toLowerCase()) {
      case 'allocate': {
        const pointer = address(pointerCell(cells), 'pointer');
        if (pointer !== 0) devices.on().alloc(line, pointer, bytes(cells), stream(cells));
        else if (bytes(cells) > 0) devices.on().failed(line, bytes(cells), stream(cells));
        return;
      }
      case 'free': {
        const pointer = address(pointerCell(cells), 'pointer');
        if (pointer !== 0) devices.free(line, pointer);
        return;
      }
      case 'allocate failure':
        return devices.on().failed(line, bytes(cells), stream(cells));
      default:
        throw new CellError(`action must be allocate, free or allocate failure, received ${quote(actionCell(cells))}`);
    }
  };
}

/** C's `%p` prints the null pointer as "(nil)". */
function address(cell: string, column: string): Name {
  const value = name(cell, column);
  if (typeof value === 'number') return value;
  const text = value.toLowerCase();
  if (text === '(nil)') return 0;
  if (/^(0x)?[\da-f]+$/.test(text)) return text;
  throw new CellError(`${column} must be an address, received ${quote(cell)}`);
}
