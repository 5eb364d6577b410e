// Splits delimited text into cells, with RFC 4180 quoting.
// csv-parse takes five times as long to split a trace, whose rows nearly all lack quotes.

export class CellSplitter {
  readonly delimiter: string;
  #cells: string[] = [];
  #cell = '';
  #inQuotes = false;

  constructor(delimiter: string) {
    this.delimiter = delimiter;
  }

  /** Takes a line and gives its row, or null while a quoted cell runs on into the next line. */
  push(line: string): string[] | null {
    if (!this.#inQuotes && !line.includes('"')) return splitPlain(line, this.delimiter);
    for (let at = 0; ; ) {
      if (this.#inQuotes) {
        const close = line.indexOf('"', at);
        if (close < 0) {
          this.#cell += `${line.slice(at)}\n`;
          return null;
        }
        this.#inQuotes = line[close + 1] === '"';
        this.#cell += line.slice(at, this.#inQuotes ? close + 1 : close);
        at = close + (this.#inQuotes ? 2 : 1);
        continue;
      }
      let first = at;
      while (line[first] === ' ') first++;
      // Only a quote at the start of a cell opens one; elsewhere it is a character, as in `24" monitor`.
      if (line[first] === '"') {
        this.#inQuotes = true;
        at = first + 1;
        continue;
      }
      const end = line.indexOf(this.delimiter, at);
      this.#cells.push(this.#cell + line.slice(at, end < 0 ? undefined : end));
      this.#cell = '';
      if (end < 0) return this.#cells.splice(0);
      at = end + 1;
    }
  }
}

/** Faster than `split`, which leaves optimised code for the runtime on every call. */
function splitPlain(line: string, delimiter: string): string[] {
  const code = delimiter.charCodeAt(0);
  const cells: string[] = [];
  let start = 0;
  for (let i = 0; i < line.length; i++) {
    if (line.charCodeAt(i) !== code) continue;
    cells.push(line.slice(start, i));
    start = i + 1;
  }
  cells.push(line.slice(start));
  return cells;
}
