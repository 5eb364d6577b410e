// Which scope is running, across awaits, and the buffers that each one will free.
import { AsyncLocalStorage, executionAsyncId } from 'node:async_hooks';
import type { Pool } from '../pools/pool.js';

const FEWEST_TO_COMPACT = 256;

/** A buffer, of whose kinds this layer knows nothing. */
type Held = object;

const current = new AsyncLocalStorage<Scope | undefined>();

/** Matches no async id. */
const NOWHERE = -1;
// The scope whose function is on the stack, and the async context that it was called in. Until a bound callback enters
// another context, this answers for `getStore`, which on Node 20 calls into C++.
const onStack: { scope: Scope | undefined; asyncId: number } = { scope: undefined, asyncId: NOWHERE };

function activeScope(): Scope | undefined {
  return onStack.asyncId === executionAsyncId() ? onStack.scope : current.getStore();
}

function runIn<T>(inner: Scope | undefined, fn: () => T): T {
  const { scope, asyncId } = onStack;
  onStack.scope = inner;
  onStack.asyncId = executionAsyncId();
  try {
    return current.run(inner, fn);
  } finally {
    onStack.scope = scope;
    onStack.asyncId = asyncId;
  }
}

export const scopes = {
  /** How many have begun and not ended. While it is 0, an allocation need not look for its scope. */
  open: 0,
  adopt(buffer: Held, pool?: Pool): void {
    const active = activeScope();
    active?.add(buffer);
    if (pool?.shared === false) active?.addPool(pool);
  },
};

let disableQueued = false;

function disableIfIdle(): void {
  disableQueued = false;
  if (scopes.open === 0) current.disable();
}

// An enabled AsyncLocalStorage slows every promise in the process. But switching it costs more than a small scope does,
// so a loop of scopes leaves it on until the next microtask.
function countEnded(): void {
  if (--scopes.open !== 0 || disableQueued) return;
  disableQueued = true;
  Promise.resolve().then(disableIfIdle);
}

const abandoned = new FinalizationRegistry<undefined>(countEnded);

export class Scope {
  /** Null once the scope has ended. */
  #buffers: Held[] | null = [];
  /** The private pools that were allocated from, which the `emptyCache` option empties too. */
  #pools: Set<Pool> | undefined;
  #watched = false;
  #compactAt = FEWEST_TO_COMPACT;
  parent: Scope | undefined = activeScope();

  /** `needsFreeing` is false for a buffer that has been freed or marked `keep()`. */
  constructor(private readonly needsFreeing: (buffer: Held) => boolean) {
    scopes.open++;
  }

  get ended(): boolean {
    return this.#buffers === null;
  }

  run<T>(fn: () => T): T {
    return runIn(this, fn);
  }

  add(buffer: Held): void {
    // A long scope that also frees by hand must not grow without bound.
    if (this.#buffers !== null && this.#buffers.push(buffer) >= this.#compactAt) this.compact();
  }

  addPool(pool: Pool): void {
    if (this.ended) return;
    this.#pools ??= new Set();
    this.#pools.add(pool);
  }

  /** For a scope that may never end. Once it is collected, it no longer counts as open. */
  watch(): void {
    this.#watched = true;
    abandoned.register(this, undefined, this);
  }

  /** Passes the buffers that `select` picks to the enclosing scope. */
  passOn(select: (buffer: Held) => boolean): void {
    if (this.#buffers === null) return;
    for (const buffer of this.#buffers.filter(select)) this.parent?.add(buffer);
    this.#buffers = this.#buffers.filter((buffer) => !select(buffer));
  }

  compact(): void {
    if (this.#buffers === null) return;
    this.#buffers = this.#buffers.filter(this.needsFreeing);
    this.#compactAt = Math.max(FEWEST_TO_COMPACT, 2 * this.#buffers.length);
  }

  /** Hands over all that the scope refers to, as a timer or socket may keep the scope alive for long after. */
  end(): { held: Held[]; pools: Pool[]; parent: Scope | undefined } {
    const contents = {
      held: this.#buffers ?? [],
      pools: this.#pools ? [...this.#pools] : [],
      parent: this.parent,
    };
    this.#buffers = null;
    this.#pools = undefined;
    this.parent = undefined;
    if (this.#watched) abandoned.unregister(this);
    countEnded();
    return contents;
  }
}

/** Lets go of the buffers marked `keep()`, so that a collection can find those that were then dropped. */
export function compactActiveScopes(): void {
  for (let active = activeScope(); active; active = active.parent) active.compact();
}

export function runOutsideScopes<T>(fn: () => T): T {
  // With no scope open there is none to leave, and `run` would start tracking promises.
  return scopes.open !== 0 ? runIn(undefined, fn) : fn();
}
