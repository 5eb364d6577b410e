// A stand-in for a model, in a pool that sleeps when another needs the room.
const assert = require('node:assert/strict');
const { ca, MiB } = require('./harness.js');

// So that a shortage cannot be ended by collecting a model's weights.
const reachable = [];

let lastMark = 0;
/** A pool with one marked buffer. */
function model(mebibytes = 40, options = {}) {
  const pool = new ca.Allocator({ sleepAfter: Infinity, ...options });
  const weights = pool.alloc(mebibytes * MiB);
  const mark = 1 + (lastMark++ % 250);
  weights.fill(mark);
  reachable.push(weights);
  const check = () => {
    assert.deepEqual(
      [0, weights.byteLength - 1].map((at) => weights.read(new Uint8Array(1), at)[0]),
      [mark, mark],
    );
  };
  return { pool, weights, check };
}

module.exports = { model, reachable };
