// Mapping a handle a second time while a kernel is writing at its home. A miss does that, and waits for no stream.
const { setTimeout: sleep } = require('node:timers/promises');
const { Stream } = require('cuda-allocator');
const { fullPool, mapAnew, QUARTER } = require('./rig.js');

/**
 * @typedef {import('./rig.js').Rig} Rig
 * @typedef {import('./rig.js').Finding} Finding
 */

const KERNEL_MS = 1000;
/** Time for the kernel to start. */
const START_MS = 50;
const MARK = 0x5a;

/**
 * Calls `map` while the kernel that was just queued is running.
 * @template T
 * @param {Rig['driver']} driver
 * @param {Stream | undefined} stream
 * @param {() => T} map
 * @returns {Promise<{ alias: T, waited: boolean, ms: number }>}
 */
async function underKernel(driver, stream, map) {
  await sleep(START_MS);
  const ended = () => driver.streamIdle(stream?.handle ?? 0n);
  if (ended()) throw new Error('the kernel ended before the mapping began');
  const start = performance.now();
  const alias = map();
  return { alias, ms: performance.now() - start, waited: ended() };
}

/** @type {(mapping: { waited: boolean, ms: number }, wrong: number) => Finding} */
const findingOf = ({ waited, ms }, wrong) => ({
  holds: !waited && wrong === 0,
  detail: `it took ${ms.toFixed(2)} ms, and ${waited ? 'waited for' : 'returned during'} a kernel of ${KERNEL_MS} ms; ${wrong} wrong words`,
});

/** @type {(rig: Rig, stream?: Stream) => Promise<Finding>} */
async function byDriver({ driver, payloads }, stream) {
  const handle = driver.create(QUARTER);
  const home = mapAnew(driver, handle, QUARTER);
  payloads.write(home, stream);
  payloads.keepWriting(home, KERNEL_MS, stream);
  const mapping = await underKernel(driver, stream, () => mapAnew(driver, handle, QUARTER));
  payloads.check(mapping.alias, stream, home);
  payloads.write(mapping.alias, stream);
  payloads.check(home, stream, mapping.alias);
  driver.synchronize();
  driver.unmap(mapping.alias.address, QUARTER);
  payloads.check(home, stream, mapping.alias);
  return findingOf(mapping, payloads.takeWrongWords());
}

/** @type {(rig: Rig, stream?: Stream) => Promise<Finding>} */
async function byPool({ driver }, stream) {
  const { pool, buffers } = fullPool(stream);
  const [first, , third] = buffers;
  const home = first.address;
  // Both get the same words, as the pool may map their handles in any order. The kernel is on the first.
  first.fill(0);
  third.fill(MARK);
  const word = MARK * 0x01010101;
  driver.keepAdding(stream?.handle ?? 0n, first, word, KERNEL_MS);
  // The pool is at its limit and the two gaps are apart, so only an alias can serve this.
  const mapping = await underKernel(driver, stream, () => {
    first.free();
    third.free();
    return pool.alloc(2 * QUARTER, { stream });
  });
  const { alias } = mapping;
  if (alias.address <= home && home < alias.address + alias.byteLength) throw new Error('the buffer is not stitched');
  const words = alias.read(new Uint32Array(alias.byteLength / 4));
  return findingOf(
    mapping,
    words.reduce((count, each) => count + Number(each !== word), 0),
  );
}

// A call that the header terms synchronous might wait for the default stream alone, so both kinds of stream are tried.
/** @type {Record<string, import('./rig.js').Probe>} */
module.exports = {
  driver: {
    question:
      'Can a handle be mapped at a second address, without a wait, while a kernel writes at the first, and does each show what kernels write at the other?',
    run: (rig) => byDriver(rig, new Stream()),
  },
  'driver-default-stream': {
    question: 'Can it be mapped so if the kernel is on the default stream?',
    run: (rig) => byDriver(rig),
  },
  pool: {
    question: 'Does a stitched buffer show every write of such a kernel, without a wait?',
    run: (rig) => byPool(rig, new Stream()),
  },
  'pool-default-stream': {
    question: 'Does it show them if the kernel is on the default stream?',
    run: (rig) => byPool(rig),
  },
};
