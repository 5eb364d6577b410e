// Pairs a pool with the options that belong to this thread.

import { applyEnvironment } from './environment.js';
import type { ThreadOptions } from './options.js';
import type { Pool } from './pool.js';

/**
 * The options are not on the Pool because `onPressure` may refer to the Allocator. Open pools are held strongly, so
 * that Allocator could then never be collected.
 */
export interface ConfiguredPool {
  readonly pool: Pool;
  options: ThreadOptions;
}

export function changeOptions(configured: ConfiguredPool, changes: ThreadOptions): void {
  configured.options = { ...configured.options, ...changes };
  configured.pool.setCollect(configured.options.collect ?? true);
}

export function withOptions(pool: Pool, changes: ThreadOptions): ConfiguredPool {
  const configured = { pool, options: applyEnvironment() };
  changeOptions(configured, changes);
  return configured;
}
