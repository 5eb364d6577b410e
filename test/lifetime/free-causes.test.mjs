// ERR_BUFFER_FREED says what ended the buffer.
import { createRequire } from 'node:module';
import { beforeEach, expect, test } from 'vitest';

const { ca, fresh, thrownBy } = createRequire(import.meta.url)('../support/lifetimes.js');

beforeEach(() => fresh());

/** @type {(buffer: import('cuda-allocator').DeviceBuffer | import('cuda-allocator').PinnedBuffer, cause: string) => void} */
function expectEndedBy(buffer, cause) {
  for (const use of [() => buffer.ptr, () => buffer.free()]) {
    expect(thrownBy(use)).toMatchObject({ code: 'ERR_BUFFER_FREED', message: expect.stringContaining(cause) });
  }
}

test.each(['alloc', 'allocPinned'])('a buffer from %s keeps its own cause when its memory is reused', (name) => {
  const freed = ca[name](8);
  freed.free();
  let scoped;
  ca.scope(() => {
    scoped = ca[name](8);
  });
  const swept = ca[name](8);
  ca.freeAll();
  const last = ca[name](8);
  ca.shutdown();
  expectEndedBy(freed, 'by free()');
  expectEndedBy(scoped, 'by the scope');
  expectEndedBy(swept, 'by freeAll()');
  expectEndedBy(last, 'by shutdown()');
});

test('a transfer and a prefetch are named', async () => {
  const given = ca.alloc(8);
  ca.claim(given.transfer());
  expectEndedBy(given, 'by transfer()');
  const batches = [];
  for await (const batch of ca.prefetch([new Uint8Array(8)])) batches.push(batch);
  expectEndedBy(batches[0], 'by prefetch()');
});

test('close is named, also by buffers that are too many to have trackers', () => {
  const pool = new ca.Allocator();
  const buffers = Array.from({ length: 20_000 }, () => pool.alloc(1));
  pool.close();
  for (const buffer of [buffers[0], buffers.at(-1)]) expectEndedBy(buffer, 'close()');
});
