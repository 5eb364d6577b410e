// Plain data as the pickle and JSON parsers build it: only the fields that are wanted, in bounded memory.

import { formatCount, LIMITS } from './limits.js';

/** A whole number too long for a `number` is kept as its digits. */
export type Value = null | boolean | number | string | Value[] | Dict;
export interface Dict {
  [key: string]: Value | undefined;
}

/** Bad data in a pickle or JSON. The code that catches it adds the file's name. */
export class DataError extends Error {}

export interface Filter {
  /** Other keys are dropped, so a file can't choose the names of properties. */
  readonly keys: ReadonlySet<string>;
  /** May shorten a finished list, in place, as it is stored under a key. */
  prune(key: string, list: Value[]): void;
}

/** Estimates of what V8 spends on each kind of value, in bytes. */
export const ITEM_BYTES = 24;
const CONTAINER_BYTES = 64;

export function isDict(value: Value | undefined): value is Dict {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function checkDepth(depth: number): void {
  if (depth > LIMITS.nesting) throw new DataError(`nested more than ${LIMITS.nesting} levels deep`);
}

export function checkItems(count: number): void {
  if (count > LIMITS.listItems) throw new DataError(`a list has more than ${formatCount(LIMITS.listItems)} items`);
}

export function checkLength(length: number): void {
  if (length > LIMITS.rowLength) {
    throw new DataError(`a value is longer than ${formatCount(LIMITS.rowLength)} characters`);
  }
}

/** Counts what parsed data holds, because a full JavaScript heap ends the process and can't be caught. */
export class Heap {
  bytes = 0;
  readonly #filter: Filter;

  constructor(filter: Filter) {
    this.#filter = filter;
  }

  spend(bytes: number): void {
    this.bytes += bytes;
    if (this.bytes > LIMITS.snapshotMemory) {
      throw new DataError(`reading it would take more than ${LIMITS.snapshotMemory / 2 ** 30} GiB of memory`);
    }
  }

  container<T extends Value[] | Dict>(empty: T): T {
    this.spend(CONTAINER_BYTES);
    return empty;
  }

  text(text: string): string {
    this.spend(ITEM_BYTES + 2 * text.length);
    return text;
  }

  append(list: Value[], value: Value): void {
    // When a list gets its first item, V8 makes room for sixteen more.
    this.spend(list.length === 0 ? 2 * CONTAINER_BYTES : ITEM_BYTES);
    checkItems(list.push(value));
  }

  /** Gives the number of items that the filter took out of `value`. */
  set(dict: Dict, key: Value, value: Value): number {
    if (typeof key !== 'string' || !this.#filter.keys.has(key)) return 0;
    this.spend(ITEM_BYTES);
    dict[key] = value;
    if (!Array.isArray(value)) return 0;
    const before = value.length;
    this.#filter.prune(key, value);
    return before - value.length;
  }
}
