const assert = require('node:assert/strict');
const { ca, MiB } = require('./harness.js');

const PAGE = 2 * MiB;

/** Allocates a buffer with a different mark in each page. Returns a function that checks the marks, with `buffer` on it. */
function marked(size, mark = 1) {
  const buffer = ca.alloc(size);
  const offsets = Array.from({ length: Math.ceil(buffer.byteLength / PAGE) }, (_, page) => page * PAGE);
  for (const offset of offsets) buffer.write(Float64Array.of(offset + mark), offset);
  const markAt = (offset) => buffer.read(new Float64Array(1), offset)[0] - mark;
  return Object.assign(() => assert.deepEqual(offsets.map(markAt), offsets), { buffer });
}

module.exports = { marked };
