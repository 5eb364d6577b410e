// `jest.resetModules` and hot reloading evaluate the package again, while the earlier copy is still in use.
import { cpSync, mkdtempSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { inProcess, MiB } from './support/lifetimes.js';
import { ROOT } from './support/programs.js';

/** @typedef {typeof import('../dist/index.js')} Package */

/** @type {(reloadBinary: boolean) => Package} */
function evaluateAgain(reloadBinary) {
  const entry = require.resolve('cuda-allocator');
  const dist = require('node:path').dirname(entry);
  for (const file of Object.keys(require.cache)) {
    if (file.startsWith(dist) || (reloadBinary && file.endsWith('cuda_allocator.node'))) delete require.cache[file];
  }
  return require(entry);
}

describe.each([
  ['stays in require.cache', false],
  ['leaves require.cache too', true],
])('two copies of the package, where the binary %s', (_, reloadBinary) => {
  /**
   * Runs in a new process, which must then exit by itself.
   * @type {(action: (first: Package, second: Package) => unknown) => unknown}
   */
  const withCopies = (action) =>
    inProcess(`() => {
      fresh();
      const second = (${evaluateAgain})(${reloadBinary});
      if (second.alloc === ca.alloc) throw new Error('The package was not evaluated again');
      return (${action})(ca, second);
    }`);

  test('settle the promises of both, old and new', () => {
    const bytes = withCopies(async (first, second) => {
      const stream = new first.Stream();
      const buffers = [first.alloc(1, { stream }), second.alloc(1)];
      sim.hold(stream.handle);
      const held = buffers[0].writeAsync(Uint8Array.of(1));
      await buffers[1].writeAsync(Uint8Array.of(2));
      sim.release(stream.handle);
      await Promise.all([held, first.emptyCacheAsync(), second.emptyCacheAsync()]);
      return Promise.all(buffers.map(async (buffer) => (await buffer.readAsync())[0]));
    });
    expect(bytes).toEqual([1, 2]);
  });

  test("reclaim each other's dropped buffers, and leave no label behind", () => {
    const { collected, summary, live } = withCopies((first, second) => {
      first.configure({ limit: '64MiB' });
      for (const copy of [first, second, first]) copy.alloc('48MiB', { label: 'dropped' });
      const kept = second.allocPinned(1);
      const last = second.alloc('48MiB');
      const live = first.liveBuffers().map(({ byteLength, label }) => ({ byteLength, label }));
      for (const buffer of [kept, last]) buffer.free();
      return { collected: first.stats().collected, summary: second.summary(), live };
    });
    expect(collected).toBe(3);
    expect(summary).toContain('dropped (3 buffers)');
    expect(live).toEqual([{ byteLength: 48 * MiB }, { byteLength: 1 }]);
  });

  test("reclaim each other's viewed pinned buffers without yielding", () => {
    const collected = withCopies((first, second) => {
      first.configure({ pinnedLimit: '12MiB' });
      for (const copy of [first, second, first]) copy.allocPinned('8MiB').bytes[0] = 1;
      return second.pinnedStats().collected;
    });
    expect(collected).toBe(2);
  });

  test('publish each release once, before emptyCache() returns', () => {
    const { atOnce, later } = withCopies(async (first, second) => {
      const released = [];
      require('node:diagnostics_channel').subscribe('cuda-allocator:release', ({ bytes }) => released.push(bytes));
      const atOnce = [first, second, first].map((copy) => {
        copy.alloc('32MiB').free();
        return copy.emptyCache() === released.pop();
      });
      await second.emptyCacheAsync();
      await turn();
      return { atOnce, later: released };
    });
    expect({ atOnce, later }).toEqual({ atOnce: [true, true, true], later: [] });
  });

  test("shut down the whole thread's buffers, allocators and streams, and then both start afresh", () => {
    const result = withCopies(async (first, second) => {
      const allocator = new first.Allocator();
      const stream = new first.Stream();
      const pinned = first.allocPinned(8);
      (() => pinned.bytes.fill(1))();
      // So many that the last ones are watched without a tracker.
      const buffers = [first, second].flatMap((copy) => Array.from({ length: 17_000 }, () => copy.alloc(1)));
      buffers.push(allocator.alloc(1), pinned);
      const pending = stream.synchronize();
      const heldByOthers = second.shutdown();
      await pending;
      return {
        heldByOthers,
        left: leftovers(),
        live: buffers.filter((buffer) => !buffer.freed).length,
        closed: [stream.closed, thrownBy(() => allocator.alloc(1)).code],
        afresh: [first, second].map((copy) => copy.alloc(4).read().length),
      };
    });
    expect(result).toEqual({
      heldByOthers: 0,
      left: {},
      live: 0,
      closed: [true, 'ERR_ALLOCATOR_CLOSED'],
      afresh: [4, 4],
    });
  });

  test("know each other's out-of-memory errors", () => {
    const known = withCopies((first, second) => {
      const errors = [thrownBy(() => first.alloc('1PiB')), thrownBy(() => first.alloc(-1)), null];
      return errors.map((error) => error instanceof second.OutOfMemoryError);
    });
    expect(known).toEqual([true, false, false]);
  });

  test("share the thread's options", () => {
    const asked = withCopies((first, second) => {
      const asked = [];
      first.configure({ limit: '4MiB', onPressure: ({ requestedBytes }) => asked.push(requestedBytes) });
      thrownBy(() => second.alloc('8MiB'));
      return asked;
    });
    expect(asked).toEqual([8 * MiB]);
  });
});

test("two installs in one process say so when given each other's tokens", ({ onTestFinished }) => {
  const folder = mkdtempSync(join(tmpdir(), 'second-install-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  for (const file of ['dist', 'package.json', 'build/Release/cuda_allocator.node'])
    cpSync(join(ROOT, file), join(folder, file), { recursive: true, dereference: true });
  symlinkSync(join(ROOT, 'node_modules'), join(folder, 'node_modules'));
  const messages = inProcess(`() => {
    fresh();
    const second = require(${JSON.stringify(folder)});
    const shared = ca.alloc('2MiB', { shareable: true });
    return [() => second.openShared(shared.share()), () => second.claim(ca.alloc(8).transfer())].map((misuse) => thrownBy(misuse).message);
  }`);
  expect(messages).toEqual(Array(2).fill(expect.stringMatching(/another installed copy.*npm ls cuda-allocator/)));
});
