// What is tried for work that ran out of memory on another thread, which cannot collect garbage or call `onPressure`.
import { type Release, releaseDropped, releasesFinished, releasesRunning } from '../lifetime/releases.js';
import type { ConfiguredPool } from '../pools/configured-pool.js';
import { relievePressure } from './pressure.js';

/** Other threads free memory all the time, which can look like progress. */
const MOST_ATTEMPTS = 8;

export class RoomMaker {
  #attempts = 1;
  #releases = releasesFinished();

  /** `own` is the release of the session that is short, if it is one. */
  constructor(private readonly own?: Release) {}

  /** Resolves to whether another attempt may succeed. There is no `configured` for another thread's pool. */
  async makeRoom(configured: ConfiguredPool | undefined, bytes: number): Promise<boolean> {
    if (this.#attempts++ === MOST_ATTEMPTS) return false;
    const releasing = (): boolean => releasesFinished() > this.#releases || releasesRunning(this.own).length > 0;
    const findsDropped = async (): Promise<boolean> => {
      if (configured?.pool.collect !== false) await releaseDropped(this.own);
      return releasing();
    };
    const found =
      releasing() ||
      (await findsDropped()) ||
      (configured !== undefined && freesSome(configured, bytes, releasing)) ||
      (configured?.options.onPressure !== undefined && (await findsDropped()));
    await Promise.allSettled(releasesRunning(this.own));
    this.#releases = releasesFinished();
    return found;
  }
}

function freesSome(configured: ConfiguredPool, bytes: number, releasing: () => boolean): boolean {
  const { pool } = configured;
  if (!pool.shared && pool.forgotten) return false;
  const before = pool.deviceMemory(false);
  return relievePressure(configured, bytes, () => {
    const now = pool.deviceMemory(false);
    const more = now.liveInAllPoolsBytes < before.liveInAllPoolsBytes || (now.freeBytes ?? 0) > (before.freeBytes ?? 0);
    return more || releasing();
  });
}
