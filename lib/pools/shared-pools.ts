// The pools that every thread shares: a default one for each device, and the pinned one.

import { native } from '../binding/native.js';
import { perThread } from '../binding/per-thread.js';
import type { DeviceInfo, Stats } from '../common/types.js';
import { type ConfiguredPool, changeOptions, withOptions } from './configured-pool.js';
import { applyEnvironment } from './environment.js';
import type { ParsedOptions, ThreadOptions } from './options.js';
import { Pool } from './pool.js';

/** By device. */
const defaultPools = perThread('default pools', (): ConfiguredPool[] => []);
const thread = perThread('shared pools', (): { pinned?: ConfiguredPool; everyDevice: ThreadOptions } => ({
  everyDevice: {},
}));

function openDefaultPool(device: number): ConfiguredPool {
  const configured = withOptions(new Pool(false, () => native.openDefault(device)), thread.everyDevice);
  configured.pool.open(); // throws for a missing device before it is remembered
  defaultPools[device] = configured;
  return configured;
}

export function defaultPool(device: number): ConfiguredPool {
  return defaultPools[device] ?? openDefaultPool(device);
}

export function pinnedPool(): ConfiguredPool {
  thread.pinned ??= withOptions(new Pool(true, () => native.openPinned()), thread.everyDevice);
  return thread.pinned;
}

function knownToThisThread(): ConfiguredPool[] {
  return [...Object.values(defaultPools), ...(thread.pinned ? [thread.pinned] : [])];
}

/** The default pools that any thread has opened. */
export function defaultPoolsInUse(): Pool[] {
  return native.devicesInUse().map((device) => defaultPool(device).pool);
}

/** Does not open the pinned pool. */
export function readPinnedStats(): Stats {
  applyEnvironment();
  return native.pinnedStats();
}

export function listDevices(): DeviceInfo[] {
  applyEnvironment();
  return native.devices();
}

/** This thread's options for every device that has none of its own. */
export function threadOptions(): ThreadOptions {
  return { ...applyEnvironment(), ...thread.everyDevice };
}

function configureThread(changes: ThreadOptions, device: number | undefined): void {
  if (device === undefined) thread.everyDevice = { ...thread.everyDevice, ...changes };
  for (const configured of device === undefined ? knownToThisThread() : [defaultPool(device)])
    changeOptions(configured, changes);
}

export function configureSharedPools({ shared, thread: changes, device }: ParsedOptions): void {
  if (shared.retain)
    throw new TypeError('The default pools cannot retain memory. Use new Allocator({ retain: true }).');
  applyEnvironment();
  native.configure(shared, device);
  if (Object.keys(changes).length > 0) configureThread(changes, device);
  if (shared.backend === undefined) return;
  for (const { pool } of knownToThisThread()) if (pool.pinned || pool.stale) pool.forget(false);
}

/** Empties the shared pools, and closes those with no live buffers. Returns the bytes still live in the process. */
export function shutDownSharedPools(): number {
  for (const { pool } of knownToThisThread()) pool.forget(false);
  const { isMainThread } = require('node:worker_threads') as typeof import('node:worker_threads');
  return native.shutdown(isMainThread);
}
