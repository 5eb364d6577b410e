// Holders of memory that let go of it on another thread, as sessions do. A request that is short waits for them.
import { perThread } from '../binding/per-thread.js';
import { forceCollection } from './gc.js';

const { setImmediate: turn } = require('node:timers/promises') as typeof import('node:timers/promises');

const thread = perThread('releases', () => ({
  owners: new Set<Release>(),
  running: new Map<Release, Promise<void>>(),
  finished: 0,
  dropped: new FinalizationRegistry<Release>((release) => release.start()),
}));

/** Runs once: when it is started, or after its owner has been collected. */
export class Release {
  #owner: WeakRef<object> | undefined;
  #promise: Promise<void> | undefined;

  /** `release` must not refer to the owner. */
  constructor(private readonly release: () => Promise<void>) {}

  get started(): boolean {
    return this.#promise !== undefined;
  }

  follow(owner: object): void {
    this.#owner = new WeakRef(owner);
    thread.owners.add(this);
    thread.dropped.register(owner, this, this);
  }

  start(): Promise<void> {
    if (this.#promise) return this.#promise;
    thread.owners.delete(this);
    thread.dropped.unregister(this);
    this.#promise = this.release().finally(() => {
      thread.running.delete(this);
      thread.finished++;
    });
    thread.running.set(this, this.#promise);
    return this.#promise;
  }

  startIfDropped(): void {
    if (!this.#owner?.deref()) this.start();
  }
}

export const releasesFinished = (): number => thread.finished;

/** `own` is the caller's, which would wait for the caller. */
export const releasesRunning = (own?: Release): Promise<void>[] =>
  [...thread.running].flatMap(([release, promise]) => (release === own ? [] : promise));

/** Finalizers would come too late for a request that is short now. */
export async function releaseDropped(own?: Release): Promise<void> {
  if (thread.owners.size <= Number(own !== undefined && thread.owners.has(own))) return;
  await turn(); // a WeakRef that has been read keeps its target until then
  forceCollection('full');
  for (const release of thread.owners) release.startIfDropped();
}
