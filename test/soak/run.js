// The soak, on the simulated driver: node test/soak/run.js [OPERATIONS]. An operation is an allocation or a free.
const assert = require('node:assert/strict');
const { once } = require('node:events');
const { setTimeout: sleep } = require('node:timers/promises');
const { Worker } = require('node:worker_threads');
const { ca, sim, MiB, fresh, leftovers, validate } = require('../support/harness.js');
const { RandomProgram } = require('../support/random-program.js');

const OPERATIONS = Number(process.argv[2] ?? 1e8);
// In a shorter run, the heaps are still growing to their working size.
const LONG_ENOUGH_TO_LEVEL_OFF = 2e7;
const MOST_GROWTH = 16 * MiB;
const MOST_EXTRA_OPERATIONS = 1e6;

const sharedCounter = () => new Int32Array(new SharedArrayBuffer(4));
const stop = sharedCounter();
const counts = { opened: sharedCounter(), copied: sharedCounter() };
let workers = 0;
let stitchedSeen = 0;

async function runWorker(allocations) {
  const worker = new Worker(`${__dirname}/worker.js`, { workerData: { seed: ++workers, allocations, stop, counts } });
  worker.on('message', ({ token, window: { offset, length, byte } }) => {
    const buffer = ca.claim(token);
    assert.deepEqual(buffer.read(new Uint8Array(length), offset), new Uint8Array(length).fill(byte));
    buffer.free();
  });
  assert.deepEqual(await once(worker, 'exit'), [0]);
}

async function comeAndGo() {
  while (Atomics.load(stop, 0) === 0) await runWorker(OPERATIONS / 1000);
}

// Returns a function that replays a graph whose temporary is idle, and so is what the workers' shortages would take.
function captureGraph(pool) {
  const stream = new ca.Stream();
  const [input, output] = [pool.alloc(16, { stream }), pool.alloc(16, { stream })];
  const graph = sim.captureGraph(stream.handle, () => {
    const temporary = pool.alloc(4 * MiB, { stream });
    temporary.copyFrom(input);
    output.copyFrom(temporary, { byteLength: 16 });
    temporary.free();
  });
  let replays = 0;
  return () => {
    const byte = ++replays % 256;
    input.fill(byte);
    sim.launchGraph(graph, stream.handle);
    assert.deepEqual(output.read(), new Uint8Array(16).fill(byte));
  };
}

// The workers keep their device full, so a pool on the other shows whether reserved memory drifts from the live peak.
// Returns a function that serves a few more requests on its many streams.
function serveBesideThem(pool) {
  const openers = Array(64).fill(() => new ca.Stream({ device: 1 }));
  const program = new RandomProgram({ seed: 1, pool, openers, size: (below) => 1 + below(MiB), payloadEvery: 16 });
  return async () => {
    for (let request = 0; request < 200; request++) {
      if (program.live.length >= openers.length) program.checkAndFree();
      if (request % 4 === 0) program.replaceStream();
      program.allocate();
    }
    await program.settle();
    const { peakReservedBytes, peakAllocatedBytes } = pool.stats();
    assert.ok(
      peakReservedBytes <= 2 * peakAllocatedBytes,
      `${peakReservedBytes} bytes were reserved for ${peakAllocatedBytes}`,
    );
  };
}

// Returns a function that uses a pool which sleeps whenever it is idle, or the workers are short of memory.
function swapBesideThem(pool) {
  const held = Array.from({ length: 8 }, (_, index) => pool.alloc((index + 1) * 300_000));
  let byte = 0;
  for (const buffer of held) buffer.fill(byte);
  const check = async () => {
    for (const buffer of held) {
      assert.deepEqual(
        await buffer.readAsync(new Uint8Array(16), buffer.byteLength - 16),
        new Uint8Array(16).fill(byte),
      );
      buffer.fill((byte + 1) % 256);
    }
    byte = (byte + 1) % 256;
  };
  return () =>
    pool.use(check).catch((error) => {
      if (error.code !== 'ERR_OUT_OF_MEMORY') throw error;
    });
}

// When these happen depends on the threads' schedule, so a short run goes on until they have.
function unreached(sleeper) {
  const { collected, retries } = ca.stats();
  const reached = {
    'a collected buffer': collected,
    'a full device': retries,
    'an opened shared buffer': Atomics.load(counts.opened, 0),
    'a copy between devices': Atomics.load(counts.copied, 0),
    'a stitched buffer': stitchedSeen,
    'a sleep and a wake': sleeper.stats().wakes,
  };
  return Object.keys(reached).filter((name) => reached[name] === 0);
}

// Returns the resident bytes at each hundredth of the run.
async function watch(replay, serve, sleeper) {
  const swap = swapBesideThem(sleeper);
  const resident = [];
  let done = 0;
  while (done < OPERATIONS + (unreached(sleeper).length > 0 ? MOST_EXTRA_OPERATIONS : 0)) {
    await sleep(50);
    validate();
    stitchedSeen += Number(ca.snapshot().segments.some(({ blocks }) => blocks.some((block) => block.stitched_at)));
    replay();
    await Promise.all([serve(), swap()]);
    const { allocs, frees, collected } = ca.stats();
    done = allocs + frees + collected;
    while (resident.length < 100 && done >= ((resident.length + 1) * OPERATIONS) / 100) {
      resident.push(process.memoryUsage.rss());
      if (resident.length % 10 === 0)
        console.log(`${resident.length}%: ${Math.round(resident.at(-1) / MiB)} MiB resident`);
    }
  }
  Atomics.store(stop, 0, 1);
  return resident;
}

const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

async function main() {
  fresh({ capacity: 384 * MiB, randomDelayMicros: 2 });
  const retaining = new ca.Allocator({ retain: true, idleTimeout: 1 });
  const replay = captureGraph(retaining);
  const roomy = new ca.Allocator({ device: 1 });
  const sleeper = new ca.Allocator({ sleepAfter: 20 });
  const [resident] = await Promise.all([
    watch(replay, serveBesideThem(roomy), sleeper),
    runWorker(Infinity),
    runWorker(Infinity),
    comeAndGo(),
  ]);

  const { allocs, frees, collected, liveBuffers, retries, ooms } = ca.stats();
  const [[opened], [copied]] = [counts.opened, counts.copied];
  console.log({ allocs, frees, collected, retries, ooms, workers, opened, copied, driverCalls: sim.totalCalls() });
  const { peakReservedBytes, peakAllocatedBytes } = roomy.stats();
  console.log(
    `On many streams, ${(peakReservedBytes / peakAllocatedBytes).toFixed(2)} times the live peak was reserved`,
  );
  assert.deepEqual(unreached(sleeper), []);
  assert.equal(retaining.stats().driverFrees, 0);
  assert.deepEqual([liveBuffers, ca.shutdown()], [0, 0]);
  for (let waits = 0; waits < 1000 && sim.usage(0).contextRefs + sim.usage(1).contextRefs > 0; waits++) await sleep(5);
  assert.deepEqual([leftovers(0), leftovers(1)], [{}, {}]);

  const growth = median(resident.slice(80)) - median(resident.slice(20, 40));
  console.log(`Resident memory grew by ${(growth / MiB).toFixed(1)} MiB from the second fifth of the run to the last`);
  assert.ok(OPERATIONS < LONG_ENOUGH_TO_LEVEL_OFF || growth < MOST_GROWTH, 'host memory is not flat');
  console.log('ok');
}

// Node exits with 0 when only a promise that never resolves is left, so the run counts as failed until it ends.
process.exitCode = 1;
main().then(() => {
  process.exitCode = 0;
});
