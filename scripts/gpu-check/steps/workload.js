// One bundled workload in wall-clock time, through our pool and through the driver's two allocators. No kernel runs.
const { Allocator } = require('cuda-allocator');
const { call, cu, enterContext, make, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD } = require('../driver.js');
const { internal } = require('../package-files.js');
const { printRow } = require('../rows.js');

const { formatMilliseconds } = internal('cli/format.js');
const { loadTrace } = internal('cli/load.js');
const { RawDriver } = internal('cli/raw-driver.js');
const { workloadFile } = internal('cli/workloads.js');
const { formatSize } = internal('common/size.js');
const { ALLOC, FREE, eventAt } = internal('cli/trace/trace.js');

/**
 * @typedef {import('../../../dist/cli/trace/trace.js').TraceEvent} TraceEvent
 * @typedef {{ alloc: (bytes: number) => any, free: (memory: any) => void, close: () => void }} Contender
 */

/** For each contender. cuMemAlloc may not finish a pass in that time. */
const BUDGET_MS = 8000;
const WARM_PASSES = 3;
const EVENTS_PER_CLOCK_READ = 64;

/** @type {(options: import('cuda-allocator').Options) => Contender} */
function ours(options) {
  const pool = new Allocator({ collect: false, ...options });
  return { alloc: (bytes) => pool.alloc(bytes), free: (buffer) => buffer.free(), close: () => pool.close() };
}

const address = new BigUint64Array(1);

/** The timed calls skip `call`, whose lookup by name would count against the driver. @type {(code: number) => bigint} */
function checked(code) {
  if (code !== 0) throw new Error(`the driver returned ${code}`);
  return address[0];
}

/** @type {Record<string, () => Contender>} */
const CONTENDERS = {
  ours: () => ours({}),
  'ours on segments': () => ours({ virtualMemory: false }),
  cuMemAllocAsync() {
    const pool = make('cuDeviceGetDefaultMemPool', make('cuDeviceGet', 0));
    // By default this pool would give its memory back at every synchronisation.
    call('cuMemPoolSetAttribute', pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, BigUint64Array.of(2n ** 64n - 1n));
    return {
      alloc: (bytes) => checked(cu.cuMemAllocAsync(address, bytes, null)),
      free: (pointer) => checked(cu.cuMemFreeAsync(pointer, null)),
      close: () => call('cuMemPoolTrimTo', pool, 0),
    };
  },
  cuMemAlloc: () => ({
    alloc: (bytes) => checked(cu.cuMemAlloc_v2(address, bytes)),
    free: (pointer) => checked(cu.cuMemFree_v2(pointer)),
    close() {},
  }),
};

/** Ends with everything freed. @type {(events: TraceEvent[], contender: Contender, deadline: number) => { ms: number, share: number }} */
function playOnce(events, { alloc, free }, deadline) {
  const live = [];
  const start = performance.now();
  let played = 0;
  try {
    for (; played < events.length; played++) {
      if (played % EVENTS_PER_CLOCK_READ === 0 && performance.now() > deadline) break;
      const { op, slot, bytes } = events[played];
      if (op === ALLOC) live[slot] = alloc(bytes);
      if (op !== FREE) continue;
      free(live[slot]);
      live[slot] = undefined;
    }
  } finally {
    for (const memory of live) if (memory !== undefined) free(memory);
    call('cuCtxSynchronize');
  }
  return { ms: performance.now() - start, share: played / events.length };
}

/** @type {(events: TraceEvent[], open: () => Contender, driver: RawDriver) => string} */
function measure(events, open, driver) {
  const freeBefore = driver.freeBytes();
  const contender = open();
  try {
    const deadline = performance.now() + BUDGET_MS;
    const cold = playOnce(events, contender, deadline);
    if (cold.share < 1) return `${formatMilliseconds(cold.ms)} for the first ${(cold.share * 100).toFixed(0)}%`;
    const warm = Array.from({ length: WARM_PASSES }, () => playOnce(events, contender, deadline))
      .filter(({ share }) => share === 1)
      .map(({ ms }) => ms);
    const again = warm.length > 0 ? `, then ${formatMilliseconds(Math.min(...warm))}` : '';
    return `${formatMilliseconds(cold.ms)}${again}, keeping ${formatSize(Math.max(0, freeBefore - driver.freeBytes()))}`;
  } finally {
    contender.close();
  }
}

/** @type {(name: string) => Promise<void>} */
async function main(name) {
  const trace = await loadTrace(workloadFile(name));
  const events = Array.from({ length: trace.events }, (_, index) => eventAt(trace, index)).filter(
    ({ bytes }) => bytes > 0,
  );
  const question = `How long does ${name} take (${events.length} events, ${formatSize(trace.peakLiveBytes)} at its peak), cold and then warm?`;
  const driver = new RawDriver(0);
  enterContext();
  if (trace.peakLiveBytes * 1.15 > driver.freeBytes()) return printRow(question, 'The GPU is too small', 'skipped');
  let failed = false;
  const answers = Object.entries(CONTENDERS).map(([contender, open]) => {
    try {
      const answer = `${contender}: ${measure(events, open, driver)}`;
      console.error(answer); // for the log, in case a later contender hangs
      return answer;
    } catch (error) {
      failed = true;
      return `${contender}: ${error.message.split('\n')[0]}`;
    }
  });
  printRow(question, answers.join('; '), failed ? 'failed' : 'measured');
}

main(process.argv[2]);
