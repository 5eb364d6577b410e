// What cuStreamIsCapturing costs. Every allocation on a stream whose handle was read makes that call.
const { cu, enterContext, make } = require('../driver.js');
const { internal } = require('../package-files.js');
const { printRow } = require('../rows.js');

const { formatTime } = internal('cli/format.js');

const CALLS = 100_000;
const ROUNDS = 7;
const NON_BLOCKING = 1;

enterContext();
const stream = make('cuStreamCreate', NON_BLOCKING);
const answer = new Int32Array(1);
const CALLERS = [() => cu.cuStreamIsCapturing(stream, answer), () => cu.cuDeviceGet(answer, 0)];

const best = [Infinity, Infinity];
for (let round = 0; round < ROUNDS; round++) {
  for (const [index, caller] of CALLERS.entries()) {
    const start = performance.now();
    for (let count = 0; count < CALLS; count++) {
      if (caller() !== 0) throw new Error(`${caller} failed`);
    }
    best[index] = Math.min(best[index], ((performance.now() - start) * 1e6) / CALLS);
  }
}
const [query, trivial] = best.map(formatTime);
printRow('What does cuStreamIsCapturing cost?', `${query} through FFI, where cuDeviceGet takes ${trivial}`, 'measured');
