// Parses JSON as it streams by. A snapshot spells out every stack, and soon outgrows what JSON.parse can take.

import { Tokenizer, TokenParser, TokenType } from '@streamparser/json';
import { checkDepth, checkLength, DataError, type Dict, type Filter, Heap, isDict, type Value } from './data.js';
import { quote } from './error.js';

/** Allowance for what is left of a list once it is pruned. */
const PRUNED_BYTES = 512;
/** More than an error message quotes. */
const EXCERPT_BYTES = 64;

export interface JsonFilter extends Filter {
  /** Whether a finished item stays in its list. */
  keeps?(item: Value, index: number): boolean;
}

/** Strict enough that a title such as `[run 4]` above a CSV header is not taken for JSON. */
export function isJson(start: string): boolean {
  return /^\s*(\{\s*("|\}|$)|\[\s*([[{\]]|$))/.test(start);
}

export async function parseJson(texts: AsyncIterable<string>, filter: JsonFilter): Promise<Value> {
  const tree = new Tree(filter);
  const tokenizer = new ExactTokenizer();
  let tokenOffset = 0;
  tokenizer.onToken = (token) => {
    tokenOffset = token.offset;
    tree.take(token);
  };
  let [offset, line] = [0, 1];
  for await (const text of texts) {
    const bytes = Buffer.from(text);
    try {
      // The tokenizer slices what it is given, which is slower for a Buffer.
      tokenizer.write(new Uint8Array(bytes));
    } catch (error) {
      if (error instanceof DataError) throw error;
      const at = Math.max(tokenOffset - offset, 0);
      const excerpt = quote(bytes.toString('utf8', at, at + EXCERPT_BYTES).replace(/\s+/g, ' '));
      throw new DataError(`the JSON is not valid near line ${line + lineBreaks(bytes.subarray(0, at))}: ${excerpt}`);
    }
    offset += bytes.length;
    line += lineBreaks(bytes);
    checkLength(offset - tokenOffset);
  }
  if (tree.root === undefined) throw new DataError('the JSON is truncated');
  return tree.root;
}

/** Gives a whole number that a `number` would round as its digits. */
class ExactTokenizer extends Tokenizer {
  protected override parseNumber(text: string): number {
    const number = Number(text);
    return (Number.isSafeInteger(number) || !/^\d+$/.test(text) ? number : text) as number;
  }
}

/** Takes out of the parser's tree what the filter does not want, as each value ends, and counts the rest. */
class Tree {
  root: Value | undefined;
  readonly #filter: JsonFilter;
  readonly #heap: Heap;
  readonly #parser = new TokenParser();
  /** For each open container, what the heap held before it. */
  readonly #heapBefore: number[] = [];

  constructor(filter: JsonFilter) {
    this.#filter = filter;
    this.#heap = new Heap(filter);
    this.#parser.onValue = ({ value, key, parent }) =>
      this.#finish(compact(value as Value), key as string, parent as Value[] | Dict | undefined);
  }

  take(token: Parameters<Tokenizer['onToken']>[0]): void {
    if (token.token === TokenType.LEFT_BRACE || token.token === TokenType.LEFT_BRACKET) {
      checkDepth(this.#heapBefore.push(this.#heap.bytes));
      this.#heap.container([]);
    }
    this.#parser.write(token);
  }

  #finish(value: Value, key: string, parent: Value[] | Dict | undefined): void {
    const heap = this.#heap;
    const before = (typeof value === 'object' && value !== null ? this.#heapBefore.pop() : undefined) ?? heap.bytes;
    if (typeof value === 'string') heap.text(value);
    if (parent === undefined) {
      this.root = value;
    } else if (Array.isArray(parent)) {
      parent.pop();
      if (this.#filter.keeps?.(value, parent.length) ?? true) heap.append(parent, value);
      else heap.bytes = before;
    } else if (!this.#filter.keys.has(key)) {
      delete parent[key];
      heap.bytes = before;
    } else if (heap.set(parent, key, value) > 0) {
      heap.bytes = before + PRUNED_BYTES;
    }
  }
}

/** An object that has had keys deleted takes several times what the heap's estimate allows, and its copy does not. */
function compact(value: Value): Value {
  return isDict(value) ? Object.assign({}, value) : value;
}

function lineBreaks(bytes: Buffer): number {
  let count = 0;
  for (let at = bytes.indexOf(0x0a); at >= 0; at = bytes.indexOf(0x0a, at + 1)) count++;
  return count;
}
