// Publishes what the addon reports from any thread: memory that has gone back, and native requests that found none.
import { channel } from 'node:diagnostics_channel';
import { native, type Refusal } from '../binding/native.js';
import { perThread } from '../binding/per-thread.js';

const releaseChannel = channel('cuda-allocator:release');
const listeners = perThread('feed', (): { refusal?: (refusal: Refusal) => void } => ({}));

/** The event loop calls this after an event. A call that has just released memory need not wait for that. */
export function publishFeed(): void {
  const { releases, refusals } = native.takeFeed();
  for (const release of releases) releaseChannel.publish(release);
  for (const refusal of refusals) listeners.refusal?.(refusal);
}

/** Call once for each thread: the addon keeps one listener. */
export function listenToFeed(): void {
  native.onFeed(publishFeed);
}

export function onRefusal(listener: (refusal: Refusal) => void): void {
  if (!listeners.refusal) process.on('beforeExit', publishFeed); // the feed does not keep the event loop alive
  listeners.refusal = listener;
}
