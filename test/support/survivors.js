// Buffers that outlive their neighbours, and so hold handles that are mostly idle.
const assert = require('node:assert/strict');

const MiB = 1024 ** 2;
const markOf = (index) => Buffer.alloc(32, index + 1);
const endsOf = (buffer) => [0, buffer.byteLength - 32];

/** Writes a different mark at both ends of each buffer. */
function mark(buffers) {
  for (const [index, buffer] of buffers.entries()) for (const at of endsOf(buffer)) buffer.write(markOf(index), at);
  return buffers;
}

function checkMarks(buffers) {
  for (const [index, buffer] of buffers.entries()) {
    for (const at of buffer.freed ? [] : endsOf(buffer))
      assert.deepEqual(buffer.read(Buffer.alloc(32), at), markOf(index));
  }
}

/** Returns marked buffers, all of one size class, that lie between freed ones. */
function strand(pool, count = 4) {
  const size = 41 * MiB + 256;
  pool.alloc(2 * count * size).free();
  const buffers = Array.from({ length: 2 * count }, () => pool.alloc(size));
  for (const buffer of buffers.filter((_, index) => index % 2 === 0)) buffer.free();
  return mark(buffers.filter(({ freed }) => !freed));
}

module.exports = { mark, checkMarks, strand };
