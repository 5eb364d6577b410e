// Parses JSON as it streams by. A snapshot spells out every stack, and soon outgrows what JSON.parse can take.

import { checkDepth, checkLength, DataError, type Dict, type Filter, Heap, type Value } from './data.js';
import { quote } from './error.js';

const WORD = /[\w+.-]*/y;
const NUMBER = /^-?\d+(\.\d+)?(e[+-]?\d+)?$/i;
/** JSON's bare words, and the three more that Python writes. */
const WORDS = new Map<string, Value>([
  ['null', null],
  ['true', true],
  ['false', false],
  ['NaN', Number.NaN],
  ['Infinity', Number.POSITIVE_INFINITY],
  ['-Infinity', Number.NEGATIVE_INFINITY],
]);
/** Allowance for what is left of a list once it is pruned. */
const PRUNED_BYTES = 512;

interface Level {
  readonly container: Value[] | Dict;
  readonly heapBefore: number;
  key: string;
}

/** Strict enough that a title such as `[run 4]` above a CSV header is not taken for JSON. */
export function isJson(start: string): boolean {
  return /^\s*(\{\s*("|\}|$)|\[\s*([[{\]]|$))/.test(start);
}

export async function parseJson(texts: AsyncIterable<string>, filter: Filter): Promise<Value> {
  const parser = new Parser(filter);
  let rest = '';
  for await (const text of texts) {
    rest = parser.run(rest + text);
    checkLength(rest.length);
  }
  if (parser.result === undefined) throw new DataError('the JSON is truncated');
  if (rest !== '') throw parser.unexpected(rest);
  return parser.result;
}

class Parser {
  result: Value | undefined;
  readonly #heap: Heap;
  readonly #levels: Level[] = [];
  #expects: 'value' | 'key' | ':' | ',' | 'nothing' = 'value';
  #line = 1;

  constructor(filter: Filter) {
    this.#heap = new Heap(filter);
  }

  /** Takes every whole token in `text`, and gives what is left. */
  run(text: string): string {
    let at = 0;
    while (at < text.length) {
      const code = text.charCodeAt(at);
      if (code <= 0x20) {
        if (code === 0x0a) this.#line++;
        at++;
      } else if (code === 0x22) {
        const end = closingQuote(text, at) + 1;
        if (end === 0) break;
        this.#string(text.slice(at, end));
        at = end;
      } else if (this.#punctuation(text[at])) {
        at++;
      } else {
        WORD.lastIndex = at;
        WORD.test(text);
        if (WORD.lastIndex === text.length) break;
        const token = text.slice(at, Math.max(WORD.lastIndex, at + 1));
        this.#word(token);
        at += token.length;
      }
    }
    return text.slice(at);
  }

  unexpected(token: string): DataError {
    return new DataError(`the JSON is not valid: unexpected ${quote(token)} on line ${this.#line}`);
  }

  #punctuation(token: string): boolean {
    switch (token) {
      case '{':
      case '[': {
        if (this.#expects !== 'value') throw this.unexpected(token);
        const heapBefore = this.#heap.bytes;
        const container = this.#heap.container<Value[] | Dict>(token === '[' ? [] : {});
        checkDepth(this.#levels.push({ container, heapBefore, key: '' }));
        this.#expects = token === '[' ? 'value' : 'key';
        return true;
      }
      case '}':
      case ']': {
        const level = this.#levels.pop();
        const between = this.#expects === ',' || this.#expects === (token === ']' ? 'value' : 'key');
        if (!level || !between || Array.isArray(level.container) !== (token === ']')) throw this.unexpected(token);
        if (this.#store(level.container) > 0) this.#heap.bytes = level.heapBefore + PRUNED_BYTES;
        return true;
      }
      case ':':
      case ',':
        if (this.#expects !== token) throw this.unexpected(token);
        this.#expects = token === ':' || Array.isArray(this.#levels.at(-1)?.container) ? 'value' : 'key';
        return true;
      default:
        return false;
    }
  }

  #string(token: string): void {
    if (this.#expects === 'key') {
      this.#levels[this.#levels.length - 1].key = token.includes('\\') ? this.#unquoted(token) : token.slice(1, -1);
      this.#expects = ':';
      return;
    }
    if (this.#expects !== 'value') throw this.unexpected(token);
    this.#store(this.#heap.text(this.#unquoted(token)));
  }

  /** Returns a string token's text as a copy, because a slice would keep its whole chunk of the file alive. */
  #unquoted(token: string): string {
    try {
      return JSON.parse(token);
    } catch {
      throw this.unexpected(token);
    }
  }

  #word(token: string): void {
    const value = NUMBER.test(token) ? Number(token) : WORDS.get(token);
    if (value === undefined || this.#expects !== 'value') throw this.unexpected(token);
    const rounded = !Number.isSafeInteger(value) && /^\d+$/.test(token);
    this.#store(rounded ? this.#heap.text(this.#unquoted(`"${token}"`)) : value);
  }

  /** Gives the number of items pruned from `value`. */
  #store(value: Value): number {
    const level = this.#levels.at(-1);
    this.#expects = level ? ',' : 'nothing';
    if (!level) this.result = value;
    else if (Array.isArray(level.container)) this.#heap.append(level.container, value);
    else return this.#heap.set(level.container, level.key, value);
    return 0;
  }
}

/** The index of the quote that ends a string, or -1 if the string runs past the text. */
function closingQuote(text: string, open: number): number {
  for (let at = text.indexOf('"', open + 1); at >= 0; at = text.indexOf('"', at + 1)) {
    let slashes = 0;
    while (text.charCodeAt(at - 1 - slashes) === 0x5c) slashes++;
    if (slashes % 2 === 0) return at;
  }
  return -1;
}
