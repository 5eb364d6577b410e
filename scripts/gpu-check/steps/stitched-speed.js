// Kernels and copies on a buffer that is stitched from scattered handles, beside a plain one of the same size.
const { Allocator, allocPinned } = require('cuda-allocator');
const { internal } = require('../package-files.js');
const { printRow } = require('../rows.js');

const { formatTime } = internal('cli/format.js');
const { RawDriver } = internal('cli/raw-driver.js');

/** @typedef {import('cuda-allocator').DeviceBuffer} DeviceBuffer */

const PIECE = 16 * 2 ** 20;
/** Together they are larger than a GPU's cache. */
const PIECES = 8;
const BYTES = PIECES * PIECE;
const ROUNDS = 5;

const driver = new RawDriver(0);
const options = { virtualMemory: true, splitThreshold: 'off', recycleThreshold: 'off' };
const [roomy, full] = [new Allocator(options), new Allocator({ ...options, limit: 2 * BYTES })];
const neighbours = Array.from({ length: 2 * PIECES }, () => full.alloc(PIECE));
for (const buffer of neighbours.filter((_, index) => index % 2 === 0)) buffer.free();
const buffers = { plain: roomy.alloc(BYTES), stitched: full.alloc(BYTES) };
const pieces = full.snapshot().segments.flatMap(({ blocks }) => blocks.filter((block) => block.stitched_at));
if (pieces.length < 2) throw new Error('the buffer is not stitched');
const [other, host] = [roomy.alloc(BYTES, { zero: true }), allocPinned(BYTES)];

/** @type {Record<string, (buffer: DeviceBuffer) => unknown>} */
const WORK = {
  'a kernel': (buffer) => driver.writePattern(0n, buffer, 1),
  'a copy on the device': (buffer) => buffer.copyFrom(other),
  'a download': (buffer) => buffer.readAsync(host),
  'an upload': (buffer) => buffer.writeAsync(host),
};

/** The sides take turns, and each one's best round counts. @returns {Promise<void>} */
async function main() {
  for (const [name, work] of Object.entries(WORK)) {
    const best = [Infinity, Infinity];
    for (let round = 0; round < ROUNDS; round++) {
      for (const [side, buffer] of Object.values(buffers).entries()) {
        driver.synchronize();
        const start = performance.now();
        const done = work(buffer);
        driver.synchronize();
        best[side] = Math.min(best[side], (performance.now() - start) * 1e6);
        await done;
      }
    }
    const [plain, stitched] = best;
    printRow(
      `How long does ${name} take on a buffer stitched from ${pieces.length} pieces?`,
      `${formatTime(stitched)}, which is ${(stitched / plain).toFixed(2)} times a plain buffer's`,
      'measured',
    );
  }
}

main();
