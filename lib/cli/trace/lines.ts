// Bytes to lines of text, in the encodings and line endings that editors and spreadsheets save.

import { TraceError } from './error.js';
import { formatCount, LIMITS } from './limits.js';
import type { Source } from './source.js';

/** By byte-order mark. Any other file is UTF-8. */
const ENCODINGS: Record<string, string> = { fffe: 'utf-16le', feff: 'utf-16be' };

const decoderFor = (head: Buffer) => new TextDecoder(ENCODINGS[head.toString('hex', 0, 2)]);

/** `ended` is false only for a last line with no line break, which may have been cut short. */
export type LineHandler = (text: string, line: number, ended: boolean) => void;

/** Whether a file starts like text, in an encoding that `readLines` knows. */
export function isText(head: Buffer): boolean {
  const [firstLine] = headText(head).split(/[\r\n]/);
  return !firstLine.includes('\0');
}

export function headText(head: Buffer): string {
  return decoderFor(head).decode(head);
}

export async function* readText(source: Source): AsyncIterable<string> {
  const decoder = decoderFor(source.head);
  // Files that were joined have more marks.
  for await (const chunk of source.chunks) yield decoder.decode(chunk, { stream: true }).replaceAll('\ufeff', '');
}

/** `onLongLine` may throw a better error than that the line is too long. */
export async function readLines(
  file: string,
  source: Source,
  onLine: LineHandler,
  onLongLine: (start: string, line: number) => void,
): Promise<void> {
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
      onLongLine(lines[0], line + 1);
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
