// What the tests of queued work share. None of it measures time.
const { native } = require('../../dist/binding/native.js');
const { waitForBackground } = require('../../dist/binding/waits.js');
const { forceCollection } = require('../../dist/lifetime/gc.js');
const { sweep } = require('../../dist/lifetime/tracker.js');
const { ca, sim } = require('./harness.js');
const { turn, until } = require('./waiting.js');

const MODES = [
  ['virtual memory', true],
  ['segments', false],
];

/**
 * Resolves once every background task has had its turn, and JavaScript has heard of it. It comes before a check that
 * something has not happened. The second round is for the tasks that the first one starts.
 */
async function backgroundLook() {
  for (let round = 0; round < 2; round++) await waitForBackground(() => native.startWaitForBackgroundLook());
  await turn();
}

async function stillPending(promise) {
  const waiting = Symbol('waiting');
  return (await Promise.race([promise, backgroundLook().then(() => waiting)])) === waiting;
}

/** Reclaims unreachable buffers. It lets the event loop turn first, as reading `ptr` protects a buffer until then. */
async function collect() {
  await turn();
  forceCollection('full');
  sweep();
}

const filled = (length, byte) => new Uint8Array(length).fill(byte);
const distinct = (bytes) => [...new Set(bytes)];

const borrowed = new Set();
const retained = [];

/** A stream of another library, which lives until `destroy()` or `endOtherLibrary()`. */
function foreignStream({ device = 0, blocking = false, green = false } = {}) {
  sim.retainContext(device);
  retained.push(device);
  const handle = sim.createStream({ device, blocking, green });
  const destroy = () => borrowed.delete(destroy) && sim.destroyStream(handle);
  borrowed.add(destroy);
  return { handle, stream: ca.Stream.from(handle, { device }), destroy };
}

function endOtherLibrary() {
  sim.reset();
  for (const destroy of borrowed) destroy();
  ca.shutdown();
  for (const device of retained.splice(0)) sim.releaseContext(device);
}

module.exports = {
  MODES,
  turn,
  until,
  backgroundLook,
  stillPending,
  collect,
  filled,
  distinct,
  foreignStream,
  endOtherLibrary,
};
