// Publishes on a diagnostics channel how much memory has gone back to the driver.
import { channel } from 'node:diagnostics_channel';
import { native } from '../binding/native.js';

const releaseChannel = channel('cuda-allocator:release');

/** The event loop calls this after a release. A call that has just released memory need not wait for that. */
export function publishReleases(): void {
  for (const release of native.drainReleases()) releaseChannel.publish(release);
}

/** Call once for each thread: the addon keeps one listener. */
export function listenForReleases(): void {
  native.onRelease(publishReleases);
}
