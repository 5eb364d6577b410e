// Lines to rows: finds the header and its delimiter, then hands each row to the format that the header names.

import { CellSplitter } from './cells.js';
import { TraceError } from './error.js';
import { isJson } from './json.js';
import { formatCount, LIMITS } from './limits.js';
import { type LineHandler, readLines } from './lines.js';
import type { Source } from './source.js';
import { CellError } from './values.js';

export interface Header {
  /** Trimmed, in lower case. */
  readonly names: readonly string[];
  readonly delimiter: string;
}

export interface TableFormat {
  /** The columns that identify the format. All of them must be there. */
  readonly required: readonly string[];
  readonly optional: readonly string[];
  /** Gives the handler of rows, which throws a CellError for a bad one before it changes anything. */
  open(header: Header): (cells: string[], line: number) => void;
}

/** Gives a row's cell under a title; '' where the file has no such column. */
export function columnOf({ names }: Header, title: string): (cells: string[]) => string {
  const index = names.indexOf(title);
  return index < 0 ? () => '' : (cells) => cells[index] ?? '';
}

const DELIMITERS = [',', ';', '\t', '|'];

type Warn = (line: number, text: string) => void;

export async function readTable(file: string, source: Source, formats: TableFormat[], warn: Warn): Promise<void> {
  let body: Body | undefined;
  let blank = true;
  let nearMiss: TraceError | undefined;
  let json: TraceError | undefined;
  const columns = formats.map(({ required }) => required.join(', ')).join(' or ');
  const noHeader = (): TraceError =>
    json ?? nearMiss ?? new TraceError(file, null, `not a trace: found no header with the columns ${columns}`);

  const checkNotJson = (text: string, line: number): void => {
    if (body || line === 1 || !isJson(text)) return;
    json ??= new TraceError(
      file,
      line,
      'JSON begins here, below other text. JSON has no comments, so remove the lines above',
    );
  };
  const onLongLine = (start: string, line: number): void => {
    checkNotJson(start, line);
    if (json && !body) throw json;
  };
  const onLine: LineHandler = (text, line, ended) => {
    if (body) return body.push(text, line, ended);
    checkNotJson(text, line);
    if (line > LIMITS.linesAboveHeader + 1) throw noHeader();
    blank &&= text.trim() === '';
    for (const delimiter of DELIMITERS) {
      const names = (new CellSplitter(delimiter).push(text) ?? []).map((name) => name.trim().toLowerCase());
      for (const format of formats) {
        const missing = format.required.filter((name) => !names.includes(name));
        if (missing.length === 1) nearMiss ??= new TraceError(file, line, `the header has no "${missing[0]}" column`);
        if (missing.length === 0) body ??= new Body(file, line, { names, delimiter }, format, warn);
      }
    }
  };
  await readLines(file, source, onLine, onLongLine);
  if (!body) throw blank ? new TraceError(file, null, 'the file is empty') : noHeader();
  body.end();
}

/** The rows under a header. */
class Body {
  readonly #file: string;
  readonly #header: Header;
  readonly #format: TableFormat;
  readonly #warn: Warn;
  readonly #splitter: CellSplitter;
  readonly #onRow: (cells: string[], line: number) => void;
  /** Where the current row began, and its length so far; 0 between rows. */
  #rowLine = 0;
  #rowLength = 0;

  constructor(file: string, line: number, header: Header, format: TableFormat, warn: Warn) {
    const { names } = header;
    const twice = [...format.required, ...format.optional].find((n) => names.indexOf(n) !== names.lastIndexOf(n));
    if (twice) throw new TraceError(file, line, `the header has two "${twice}" columns`);
    this.#file = file;
    this.#header = header;
    this.#format = format;
    this.#warn = warn;
    this.#splitter = new CellSplitter(header.delimiter);
    this.#onRow = format.open(header);
  }

  push(text: string, line: number, ended: boolean): void {
    if (this.#rowLength === 0) {
      if (text === '' || (text[0] === '#' && this.#isComment(text))) return;
      this.#rowLine = line;
    }
    const cells = this.#splitter.push(text);
    this.#rowLength = cells ? 0 : this.#rowLength + text.length + 1;
    if (cells) {
      this.#row(cells, ended);
    } else if (!ended && line === this.#rowLine) {
      this.#rowLength = 0;
      this.#skipCutRow();
    } else if (this.#rowLength > LIMITS.rowLength) {
      throw this.#error(`a quote is still open after ${formatCount(LIMITS.rowLength)} characters`);
    }
  }

  end(): void {
    if (this.#rowLength > 0) throw this.#error('a quote is never closed');
  }

  #row(cells: string[], ended: boolean): void {
    const { names } = this.#header;
    if (cells.every(isBlank)) return;
    if (!ended && cells.length < names.length) {
      this.#skipCutRow();
      return;
    }
    if (cells.length > names.length && !cells.slice(names.length).every(isBlank)) {
      throw this.#error(
        `${cells.length} cells under ${names.length} columns; a value with a separator in it needs quotes`,
      );
    }
    try {
      this.#onRow(cells, this.#rowLine);
    } catch (error) {
      if (!(error instanceof CellError)) throw error;
      // Files that were joined, and paged exports, repeat the header.
      if (names.every((name, i) => name === cells[i]?.trim().toLowerCase())) return;
      const endsAtLastSeparator = !ended && this.#lastColumnMatters() && isBlank(cells[names.length - 1]);
      if (!endsAtLastSeparator) throw this.#error(error.message);
      this.#skipCutRow();
      return;
    }
    if (!ended && this.#lastColumnMatters() && /\d$/.test(cells[names.length - 1])) {
      this.#warn(this.#rowLine, `the last line has no line break, so its ${names.at(-1)} may be cut short`);
    }
  }

  /** A row whose first cell is free text can start with "#" too. */
  #isComment(text: string): boolean {
    const { names, delimiter } = this.#header;
    return this.#format.required.includes(names[0]) || !text.includes(delimiter);
  }

  #lastColumnMatters(): boolean {
    return this.#format.required.includes(this.#header.names.at(-1) ?? '');
  }

  #skipCutRow(): void {
    this.#warn(this.#rowLine, 'the trace ends mid-line; skipped that line');
  }

  #error(problem: string): TraceError {
    return new TraceError(this.#file, this.#rowLine, problem);
  }
}

function isBlank(cell: string): boolean {
  return cell.trim() === '';
}
