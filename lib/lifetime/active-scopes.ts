// Which scope is running, across awaits, and the buffers that each one will free.
import type { AsyncLocalStorage } from 'node:async_hooks';
import type { Pool } from '../pools/pool.js';

const FEWEST_TO_COMPACT = 256;

/** A buffer, of whose kinds this layer knows nothing. */
type Held = object;

let current: AsyncLocalStorage<Scope | undefined> | undefined;

export const scopes = {
  /** How many have begun and not ended. While it is 0, an allocation need not look for its scope. */
  open: 0,
  adopt(buffer: Held, pool?: Pool): void {
    const active = current?.getStore();
    active?.add(buffer);
    if (pool?.shared === false) active?.addPool(pool);
  },
};

export class Scope {
  /** Null once the scope has ended. */
  #buffers: Held[] | null = [];
  /** The private pools that were allocated from, which the `emptyCache` option empties too. */
  readonly #pools = new Set<Pool>();
  #compactAt = FEWEST_TO_COMPACT;
  parent: Scope | undefined = current?.getStore();

  /** `needsFreeing` is false for a buffer that has been freed or marked `keep()`. */
  constructor(private readonly needsFreeing: (buffer: Held) => boolean) {
    scopes.open++;
  }

  get ended(): boolean {
    return this.#buffers === null;
  }

  run<T>(fn: () => T): T {
    current ??= new (require('node:async_hooks') as typeof import('node:async_hooks')).AsyncLocalStorage();
    return current.run(this, fn);
  }

  add(buffer: Held): void {
    // A long scope that also frees by hand must not grow without bound.
    if (this.#buffers !== null && this.#buffers.push(buffer) >= this.#compactAt) this.compact();
  }

  addPool(pool: Pool): void {
    if (!this.ended) this.#pools.add(pool);
  }

  compact(): void {
    if (this.#buffers === null) return;
    this.#buffers = this.#buffers.filter(this.needsFreeing);
    this.#compactAt = Math.max(FEWEST_TO_COMPACT, 2 * this.#buffers.length);
  }

  /** Hands over all that the scope refers to, as a timer or socket may keep the scope alive for long after. */
  end(): { held: Held[]; pools: Pool[]; parent: Scope | undefined } {
    const contents = {
      held: (this.#buffers ?? []).filter(this.needsFreeing),
      pools: [...this.#pools],
      parent: this.parent,
    };
    this.#buffers = null;
    this.#pools.clear();
    this.parent = undefined;
    if (--scopes.open === 0) current?.disable(); // an enabled AsyncLocalStorage slows every promise in the process
    return contents;
  }
}

/** Lets go of the buffers marked `keep()`, so that a collection can find those that were then dropped. */
export function compactActiveScopes(): void {
  for (let active = current?.getStore(); active; active = active.parent) active.compact();
}

export function runOutsideScopes<T>(fn: () => T): T {
  // With no scope open there is none to leave, and `run` would start tracking promises.
  return current && scopes.open !== 0 ? current.run(undefined, fn) : fn();
}
