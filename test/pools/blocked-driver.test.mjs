// A driver call that waits for the GPU, as cuMemFree does, holds up nothing else.
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterEach, expect, onTestFinished, test } from 'vitest';
import { ca, fresh, GiB, MiB, sim } from '../support/harness.js';
import { backgroundLook, until } from '../support/streams.js';

const BLOCKED_MICROS = 1_500_000;
const stuck = () => new ca.Allocator({ virtualMemory: false, recycleThreshold: 64 * MiB });

/** Makes the next cuMemFree take long, and resolves once another thread is inside it. */
async function blockIn(startFree) {
  sim.configure({ memoryCallMicros: BLOCKED_MICROS });
  const started = startFree();
  await backgroundLook();
  sim.configure({ memoryCallMicros: 0 });
  return [started];
}

afterEach(() => ca.shutdown());

test('idle timers, headroom, waiting requests and the recorder go on, in its own pool too', async () => {
  fresh({ capacity: GiB });
  const folder = mkdtempSync(join(tmpdir(), 'blocked-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const recording = ca.record(join(folder, 'trace.csv'));
  const [blocked, idle, roomy] = [stuck(), new ca.Allocator({ device: 1 }), new ca.Allocator({ headroom: 100 * MiB })];
  const [large, small] = [blocked.alloc(64 * MiB), blocked.alloc(8 * MiB)];
  for (const pool of [idle, roomy]) pool.alloc(100 * MiB).free();
  await blockIn(() => large.free());

  small.free();
  for (const pool of [blocked, idle]) pool.configure({ idleTimeout: 1 });
  await until(() => idle.stats().reservedBytes === 0 && blocked.stats().reservedBytes === 64 * MiB);
  await idle.allocAsync(MiB, { label: 'while blocked' });
  sim.configure({ otherProcessBytes: 850 * MiB });
  await until(() => roomy.stats().reservedBytes < 100 * MiB);
  await until(() => readFileSync(join(folder, 'trace.csv'), 'utf8').includes('while blocked'));
  expect(blocked.stats().pendingBytes).toBe(64 * MiB);
  recording.stop();
});

test.each([
  ['whole', 0],
  ['short', 800 * MiB],
])('configure does not wait behind emptyCacheAsync when the headroom is %s', async (_, otherProcessBytes) => {
  fresh({ capacity: GiB }, { virtualMemory: false, headroom: 200 * MiB });
  ca.alloc(64 * MiB).free();
  const [emptying] = await blockIn(() => ca.emptyCacheAsync());
  sim.configure({ otherProcessBytes });
  ca.configure({ headroom: 210 * MiB });
  expect(ca.stats().pendingBytes).toBe(64 * MiB);
  expect(await emptying).toBe(64 * MiB);
});
