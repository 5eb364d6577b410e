/**
 * The pools' stats as OpenTelemetry instruments. It needs `@opentelemetry/api`, an optional peer dependency.
 *
 * @module cuda-allocator/metrics
 */
import type { BatchObservableCallback, Meter, Observable } from '@opentelemetry/api';
import { Allocator, poolOf } from './allocator.js';
import { checkOptions, wrongType } from './common/errors.js';
import type { Holder, Stats } from './common/types.js';
import { modelHolders, poolsWithModels } from './observe/models.js';
import type { Pool } from './pools/pool.js';
import { defaultPoolsInUse, readPinnedStats } from './pools/shared-pools.js';

/** Options of {@link registerMetrics}. */
export interface MetricsOptions {
  /** A private pool to observe, for as long as it is open. Default: the default and pinned pools. */
  allocator?: Allocator;
  /** The `pool` attribute of that allocator's series. Default: `'private'`. */
  name?: string;
}

/** What {@link registerMetrics} returns. */
export interface MetricsRegistration {
  /**
   * Stops reporting to the meter.
   *
   * @example
   * registration.unregister();
   */
  unregister(): void;
  /** Calls `unregister()`, for `using`. */
  [Symbol.dispose](): void;
}

type Figure = { [Key in keyof Stats]: Stats[Key] extends number | boolean ? Key : never }[keyof Stats];
type Instrument = [name: string, figure: Figure, description: string];

const MEMORY: Instrument[] = [
  ['requested', 'requestedBytes', 'What the live buffers asked for'],
  ['allocated', 'allocatedBytes', 'What the live buffers hold'],
  ['cached', 'cachedBytes', 'Idle, and ready for reuse'],
  ['pending', 'pendingBytes', 'Freed, but not yet reusable or released'],
  ['reserved', 'reservedBytes', 'Granted by the driver'],
  ['releasable', 'releasableBytes', 'What emptyCache would give back'],
  ['limit', 'limitBytes', 'The most that may be reserved'],
  ['peak_requested', 'peakRequestedBytes', 'The most requested at once'],
  ['peak_allocated', 'peakAllocatedBytes', 'The most allocated at once'],
  ['peak_reserved', 'peakReservedBytes', 'The most reserved at once'],
];

const COUNTS: Instrument[] = [
  ['allocs', 'allocs', 'Buffers allocated'],
  ['frees', 'frees', 'Buffers freed explicitly'],
  ['collected', 'collected', 'Buffers reclaimed by the collector'],
  ['cache_hits', 'cacheHits', 'Allocations served from the cache'],
  ['cache_misses', 'cacheMisses', 'Allocations that got or mapped memory'],
  ['driver_allocs', 'driverAllocs', 'Driver calls that got or mapped memory'],
  ['driver_frees', 'driverFrees', 'Driver calls that unmapped or released memory'],
  ['retries', 'retries', 'Times that the cache had to give way'],
  ['ooms', 'ooms', 'Allocations that failed'],
  ['forced_collections', 'forcedCollections', 'Garbage collections forced'],
  ['sleeps', 'sleeps', 'Times that the pool went to sleep'],
  ['wakes', 'wakes', 'Times that it woke'],
];

type Reading = [name: string, stats: Stats, models: Holder[]];

const readingOf = (name: string, pool: Pool): Reading => [
  name,
  pool.stats(),
  poolsWithModels().includes(pool) ? modelHolders(pool) : [],
];

function readShared(): Reading[] {
  const pinned = readPinnedStats();
  const readings = defaultPoolsInUse().map((pool) => readingOf('default', pool));
  return pinned.allocs > 0 ? [...readings, ['pinned', pinned, []]] : readings;
}

// The reader holds the pool and not the Allocator, which can then still be dropped.
function readerOf(allocator: Allocator, name: string): () => Reading[] {
  const pool = poolOf(allocator);
  return () => (pool.forgotten ? [] : [readingOf(name, pool)]);
}

/**
 * Registers the {@link Stats} with a meter. They are read when the SDK collects, so allocation pays nothing.
 *
 * | Instruments, after `cuda_allocator.` | Kind |
 * |---|---|
 * | `memory.` and then `requested`, `allocated`, `cached`, `pending`, `reserved`, `releasable`, `limit`, `peak_requested`, `peak_allocated` or `peak_reserved` | Gauges, in bytes |
 * | `memory.model`, with the attributes `model`, and `part`: `weights`, `scratch` or `outputs` | Gauge, in bytes |
 * | `live_buffers`; `asleep`, which is 1 or 0 | Gauges |
 * | `swap_time` | Counter, in milliseconds |
 * | `allocs`, `frees`, `collected`, `cache_hits`, `cache_misses`, `driver_allocs`, `driver_frees`, `retries`, `ooms`, `forced_collections`, `sleeps`, `wakes` | Counters |
 *
 * Their attributes are `backend`, `device` and `pool`, which is `default`, `pinned` or the `name` that you give.
 *
 * @example
 * registerMetrics(metrics.getMeter('cuda-allocator'));
 * registerMetrics(metrics.getMeter('cuda-allocator'), { allocator, name: 'kv' });
 */
export function registerMetrics(meter: Meter, options?: MetricsOptions): MetricsRegistration {
  if (typeof meter?.addBatchObservableCallback !== 'function')
    throw wrongType('meter', 'an OpenTelemetry Meter', meter);
  const { allocator, name = 'private' } = checkOptions(options, ['allocator', 'name']);
  if (allocator !== undefined && !(allocator instanceof Allocator))
    throw wrongType('allocator', 'an Allocator', allocator);
  if (typeof name !== 'string') throw wrongType('name', 'a string', name);
  const read = allocator ? readerOf(allocator, name) : readShared;

  const instruments = new Map<Observable, Figure>();
  for (const [part, figure, description] of MEMORY) {
    instruments.set(meter.createObservableGauge(`cuda_allocator.memory.${part}`, { description, unit: 'By' }), figure);
  }
  instruments.set(
    meter.createObservableGauge('cuda_allocator.live_buffers', { description: 'Buffers live now' }),
    'liveBuffers',
  );
  instruments.set(meter.createObservableGauge('cuda_allocator.asleep', { description: '1 while asleep' }), 'asleep');
  instruments.set(
    meter.createObservableCounter('cuda_allocator.swap_time', { description: 'Of sleeps and wakes', unit: 'ms' }),
    'swapMs',
  );
  for (const [part, figure, description] of COUNTS) {
    instruments.set(meter.createObservableCounter(`cuda_allocator.${part}`, { description }), figure);
  }
  const ofModels = meter.createObservableGauge('cuda_allocator.memory.model', {
    description: 'What each model holds',
    unit: 'By',
  });
  const observe: BatchObservableCallback = (result) => {
    for (const [pool, reading, models] of read()) {
      const attributes = { pool, backend: reading.backend, device: reading.device };
      for (const [instrument, figure] of instruments) result.observe(instrument, Number(reading[figure]), attributes);
      for (const { name: label, bytes } of models) {
        const at = label.lastIndexOf(' ');
        result.observe(ofModels, bytes, { ...attributes, model: label.slice(0, at), part: label.slice(at + 1) });
      }
    }
  };
  meter.addBatchObservableCallback(observe, [...instruments.keys(), ofModels]);
  const unregister = (): void => meter.removeBatchObservableCallback(observe, [...instruments.keys(), ofModels]);
  return { unregister, [Symbol.dispose]: unregister };
}
