// One thread of the soak: the random program on three streams, with buffers that are also dropped, scoped, shared, sent
// to the main thread and copied between devices.
const assert = require('node:assert/strict');
const { setImmediate: turn } = require('node:timers/promises');
const { BroadcastChannel, parentPort, workerData } = require('node:worker_threads');
const ca = require('cuda-allocator');
const { RandomProgram, windowsOf } = require('../support/random-program.js');

const { seed, allocations, stop, counts } = workerData;
const SIZES = [...Array(40).fill(2 ** 12), ...Array(22).fill(2 ** 17), 2 ** 21, 2 ** 25];
const ROUND = 500;
const program = new RandomProgram({
  seed,
  openers: [() => ca.Stream.from(0), () => new ca.Stream(), () => new ca.Stream()],
  size: (below) => 16 + below(SIZES[below(SIZES.length)]),
  payloadEvery: 16,
});
const { below } = program;

function replaceOne() {
  while (program.live.length >= 256) {
    const entry = program.pick(program.live);
    const buffer = program.checkAndTake(entry);
    // One with a payload may have had its address read. Others are now and then left to the collector.
    if (entry.serial !== undefined || below(50) > 0) buffer.free();
  }
  program.allocate();
}

/** A new buffer that the program no longer holds, and a window of its payload. Undefined if the device is full. */
function takeNew(options) {
  const entry = program.allocate(options);
  return entry && { window: windowsOf(entry).at(-1), buffer: program.checkAndTake(entry) };
}

const holds = (buffer, { offset, length, byte }) =>
  buffer.read(new Uint8Array(length), offset).every((each) => each === byte);

// Every other worker opens what one shares, unless that has freed it by then.
const tokens = new BroadcastChannel('tokens');
tokens.onmessage = ({ data: { token, window } }) => {
  try {
    const buffer = ca.openShared(token, { device: below(2) });
    assert.ok(holds(buffer, window));
    Atomics.add(counts.opened, 0, 1);
    if (below(50) > 0) buffer.free();
  } catch (error) {
    if (error.code !== 'ERR_BUFFER_FREED') throw error;
  }
};
tokens.unref();

let shared;
function shareAnother() {
  shared?.buffer.free();
  shared = takeNew({ shareable: true });
  if (shared) tokens.postMessage({ token: shared.buffer.share(), window: shared.window });
}

// The source is overwritten and freed while the copy may still be queued.
const farStream = new ca.Stream({ device: 1 });
function copyToOtherDevice() {
  const source = takeNew({});
  if (!source) return;
  const { offset, length } = source.window;
  const target = ca.alloc(length, { stream: farStream });
  target.copyFrom(source.buffer, { sourceOffset: offset, byteLength: length });
  source.buffer.fill(0, offset, offset + length);
  source.buffer.free();
  assert.ok(holds(target, { ...source.window, offset: 0 }));
  target.free();
  Atomics.add(counts.copied, 0, 1);
}

// The rounds' other buffers are too small and too few to need an alias often.
function allocateAcrossGaps() {
  const stream = program.pick(program.streams);
  const bytes = (2 + below(6)) * 2 ** 20;
  const allocate = (size) => program.allocate(undefined, size, stream);
  const [first, second, third] = [allocate(bytes), allocate(bytes), allocate(bytes)];
  for (const entry of [first, third].filter(Boolean)) program.checkAndFree(entry);
  allocate(2 * bytes);
  if (second) program.checkAndFree(second);
}

async function round() {
  allocateAcrossGaps();
  if (below(8) === 0) shareAnother();
  copyToOtherDevice();
  for (let step = 0; step < ROUND - 100; step++) replaceOne();
  await ca.scope(async () => {
    const temporary = Array.from({ length: 100 }, () => program.allocate()).filter(Boolean);
    await turn();
    for (const entry of temporary) program.checkAndTake(entry);
  });
  const sent = takeNew({});
  if (sent) parentPort.postMessage({ token: sent.buffer.transfer(), window: sent.window });
  if (below(20) === 0) program.replaceStream();
  if (below(200) === 0) await ca.emptyCacheAsync();
  await program.settle();
}

// It ends with buffers and streams still open, for the thread's exit to clean up.
(async () => {
  for (let made = 0; made < allocations && Atomics.load(stop, 0) === 0; made += ROUND) await round();
})();
