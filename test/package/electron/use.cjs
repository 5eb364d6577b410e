// Pinned memory where external ArrayBuffers are forbidden: `bytes` says what to use instead, and that works.
const assert = require('node:assert/strict');
const ca = require('cuda-allocator');

async function main() {
  const pinned = ca.allocPinned(3);
  const refusal = { code: 'ERR_FEATURE_UNAVAILABLE_ON_PLATFORM', message: /Electron.*write\(\) and read\(\)/ };
  assert.throws(() => pinned.bytes, refusal);
  assert.throws(() => pinned.bytes, refusal);

  const [source, target] = [ca.alloc(3), ca.alloc(3)];
  source.write(Uint8Array.of(1, 2, 3));
  source.read(pinned);
  target.write(pinned);
  assert.deepEqual([...target.read()], [1, 2, 3]);
  pinned.write(Uint8Array.of(9), 1);
  assert.deepEqual([...pinned.read()], [1, 9, 3]);

  await source.writeAsync(Uint8Array.of(4, 5, 6));
  await source.readAsync(pinned);
  await target.writeAsync(pinned);
  const result = new Uint8Array(3);
  await target.readAsync(result);
  assert.deepEqual([...result], [4, 5, 6]);

  const seen = [];
  for await (const batch of ca.prefetch([pinned, Uint8Array.of(7)])) seen.push([...batch.read()]);
  assert.deepEqual(seen, [[4, 5, 6], [7]]);
  pinned.free();

  // A refusal holds no memory back, however the buffer ends.
  ca.configure({ pinnedLimit: '8MiB' });
  for (const end of [(buffer) => buffer.free(), () => ca.freeAll(), () => {}]) {
    const use = () => {
      const buffer = ca.allocPinned('6MiB');
      assert.throws(() => buffer.bytes, refusal);
      end(buffer);
    };
    for (let round = 0; round < 3; round++) use();
  }
  console.log(`ok: pinned memory without external ArrayBuffers, on the ${source.backend} backend`);
}

// A promise that never settles would otherwise pass.
process.exitCode = 1;
main().then(() => {
  process.exitCode = 0;
});
