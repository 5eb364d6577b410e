// Bytes to lines of text, in the encodings and line endings that editors and spreadsheets save.

import { StringDecoder } from 'node:string_decoder';
import { TraceError } from './error.js';
import { formatCount, LIMITS } from './limits.js';
import type { Source } from './source.js';

type Encoding = 'utf8' | 'utf16le' | 'utf16be';

/** `ended` is false only for a last line with no line break, which may have been cut short. */
export type LineHandler = (text: string, line: number, ended: boolean) => void;

/** Whether a file starts like text, in an encoding that `readLines` knows. */
export function isText(head: Buffer): boolean {
  const [firstLine] = headText(head).split(/[\r\n]/);
  return !firstLine.includes('\0');
}

export function headText(head: Buffer): string {
  return decoder(encodingOf(head))(head);
}

export async function* readText(source: Source): AsyncIterable<string> {
  const decode = decoder(encodingOf(source.head));
  for await (const chunk of source.chunks) yield decode(chunk);
}

export async function readLines(file: string, source: Source, onLine: LineHandler): Promise<void> {
  let line = 0;
  let rest = '';
  let endedInReturn = false;
  for await (let text of readText(source)) {
    if (text === '') continue;
    // A CRLF can straddle two chunks.
    if (endedInReturn && text[0] === '\n') text = text.slice(1);
    endedInReturn = text.endsWith('\r');
    const lines = (rest + text.replace(/\r\n?/g, '\n')).split('\n');
    if (lines[0].length > LIMITS.rowLength) {
      throw new TraceError(file, line + 1, `the line is longer than ${formatCount(LIMITS.rowLength)} characters`);
    }
    rest = lines.pop() ?? '';
    if (line + lines.length > LIMITS.lines) {
      throw new TraceError(file, null, `more than ${formatCount(LIMITS.lines)} lines`);
    }
    for (const each of lines) onLine(each, ++line, true);
  }
  // DOS tools end a file with Ctrl-Z.
  if (rest !== '' && rest !== '\x1a') onLine(rest, line + 1, false);
}

function encodingOf(head: Buffer): Encoding {
  if (head[0] === 0xff && head[1] === 0xfe) return 'utf16le';
  if (head[0] === 0xfe && head[1] === 0xff) return 'utf16be';
  // Without a byte-order mark, ASCII in UTF-16 shows as every other byte being zero.
  if (head[0] && head[1] === 0 && head[2] && head[3] === 0) return 'utf16le';
  if (head[0] === 0 && head[1] && head[2] === 0 && head[3]) return 'utf16be';
  return 'utf8';
}

/** Node decodes big-endian UTF-16 only when built with ICU, so swap the bytes instead. */
function decoder(encoding: Encoding): (chunk: Buffer) => string {
  const text = new StringDecoder(encoding === 'utf8' ? 'utf8' : 'utf16le');
  let odd = Buffer.alloc(0);
  const swapped = (chunk: Buffer): Buffer => {
    const bytes = Buffer.concat([odd, chunk]);
    const even = bytes.length - (bytes.length % 2);
    odd = bytes.subarray(even);
    return bytes.subarray(0, even).swap16();
  };
  return (chunk) => text.write(encoding === 'utf16be' ? swapped(chunk) : chunk).replaceAll('\ufeff', '');
}
