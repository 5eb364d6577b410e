// The whole public API, in random order and with hostile arguments, and what that has found. api-programs.js
// makes the programs, api-model.js checks them, and fuzz.js says how to run for longer.
import { kMaxLength } from 'node:buffer';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeEach, describe, expect, test } from 'vitest';
import { runNode } from '../support/programs.js';

const require = createRequire(import.meta.url);
const { ca, MiB, fresh, thrownBy, inProcess, collectUntil, gc, turn } = require('../support/lifetimes.js');
const { distinct } = require('../support/streams.js');
const { moveAway, SYMBOLS } = require('./api-model.js');
const { MEMBERS } = require('./api-programs.js');
const { ODD } = require('./api-values.js');
const { timeout } = require('./fuzz.js');

const folder = mkdtempSync(join(tmpdir(), 'fuzz-api-'));
afterAll(() => rmSync(folder, { recursive: true }));
beforeEach(() => fresh());

test('the generator knows every export and every member', () => {
  const nameOf = (key) => Object.keys(SYMBOLS).find((name) => SYMBOLS[name] === key) ?? String(key);
  const membersOf = (prefix, object, ...usual) =>
    Reflect.ownKeys(object)
      .filter((key) => !usual.includes(key))
      .map((key) => prefix + nameOf(key));
  const recording = ca.record(join(folder, 'trace.csv'));
  recording.stop();
  const { OutOfMemoryError: _onlyThrown, ...callable } = ca;
  const members = Object.entries(callable).flatMap(([name, value]) =>
    /^[a-z]/.test(name)
      ? name
      : [
          `${name}.new`,
          ...membersOf(`${name}.`, value, 'length', 'name', 'prototype'),
          ...membersOf(`${name}#`, value.prototype, 'constructor'),
        ],
  );
  const generated = MEMBERS.filter((member) => !member.endsWith('.extend'));
  expect(generated.sort()).toEqual([...members, ...membersOf('Recording#', recording)].sort());
});

test.each(['cuda', 'host'])('random programs do no harm on %s', { timeout: timeout + 5000 }, async (backend) => {
  // Each backend has its own folder, so that neither passes on what the other wrote.
  const cwd = mkdtempSync(join(folder, backend));
  const running = runNode([require.resolve('./api-fuzzer.js'), backend], { cwd, timeout });
  running.child.stdout.on('data', (text) => console.log(text.trim()));
  const { status, signal, stderr } = await running;
  const written = (name) => JSON.parse(readFileSync(join(cwd, name), 'utf8'));
  expect(signal ?? status, `${stderr}\nThe last program: ${JSON.stringify(written('program.json'))}`).toBe(0);
  // A generator whose calls were all refused would prove little, so only the ways to forge a buffer may always fail.
  const succeeded = written('succeeded.json');
  expect(MEMBERS.filter((member) => !succeeded.includes(member))).toEqual([
    'DeviceBuffer.new',
    'DeviceBuffer.of',
    'PinnedBuffer.new',
    'PinnedBuffer.of',
  ]);
});

const claiming = (object, key, value) => Object.defineProperty(object, key, { value });

describe('what an argument claims about itself is not believed', () => {
  test.each([-1, 2 ** 63, Number.NaN, 1])('a batch with a byteLength of %d is uploaded as it is', (claim) => {
    const upload = async (text) => {
      ca.alloc(4).free();
      const batch = Object.defineProperty(Uint8Array.of(1, 2, 3), 'byteLength', { value: Number(text) });
      for await (const buffer of ca.prefetch([batch, batch])) buffer.read(batch);
      for await (const buffer of ca.prefetch([batch])) return [...buffer.read()];
    };
    expect(inProcess(upload, { data: String(claim) })).toEqual([1, 2, 3]);
  });

  test('a buffer is copied whole, whatever its byteLength, backend or bytes', async () => {
    const source = claiming(claiming(ca.alloc(4), 'byteLength', 1), 'backend', 'host');
    const pinned = claiming(claiming(ca.allocPinned(4), 'byteLength', 'x'), 'bytes', new Uint8Array(1));
    const target = ca.alloc(4);
    source.fill(7);
    await source.readAsync(pinned);
    await target.writeAsync(pinned);
    expect([...source.read(), ...target.read()]).toEqual(Array(8).fill(7));
  });

  test('a stream is on the device where it was made', async () => {
    const stream = claiming(new ca.Stream({ device: 1 }), 'device', 'length');
    expect(ca.alloc(1, { stream }).device).toBe(1);
    for await (const buffer of ca.prefetch([new Uint8Array(1)], { stream })) expect(buffer.device).toBe(1);
  });
});

test('a view that its buffer has shrunk away from is refused, not taken for empty', async () => {
  const memory = new ArrayBuffer(8, { maxByteLength: 8 });
  const view = new Uint8Array(memory, 0, 8);
  memory.resize(4);
  const buffer = ca.alloc(8);
  expect(() => buffer.write(view)).toThrow(/^Expected source to have memory/);
  await expect(buffer.readAsync(view)).rejects.toThrow(/^Expected target to have memory/);
});

test('a scope ends even if its result has no end', () => {
  ca.scope(() => ca.alloc(1) && ODD.bottomless());
  expect(ca.stats().liveBuffers).toBe(0);
});

test('a subscriber may close an allocator that a scope is about to empty', () => {
  const pool = new ca.Allocator();
  const close = () => pool.close();
  subscribe('cuda-allocator:release', close);
  try {
    ca.scope(() => void [ca.alloc(1), pool.alloc(1)], { emptyCache: true });
  } finally {
    unsubscribe('cuda-allocator:release', close);
  }
  expect(thrownBy(() => pool.stats()).code).toBe('ERR_ALLOCATOR_CLOSED');
});

describe('pinned memory that a BYOB reader has moved to another ArrayBuffer', () => {
  test.each([
    ['collected', () => collectUntil(() => ca.liveBuffers().length === 0)],
    ['unreachable at freeAll()', () => gc() && ca.freeAll()],
    ['live at freeAll()', () => ca.freeAll()],
  ])('is not reused when its buffer is %s, and goes with the new one', async (_, end) => {
    const moved = [await moveAway(ca.allocPinned(4 * MiB).bytes.fill(1), 2)];
    await turn();
    await end();
    const next = ca.allocPinned(4 * MiB);
    next.bytes.fill(2);
    next.free();
    expect(distinct(moved.pop().subarray(0, 64))).toEqual([1]);
    await collectUntil(() => ca.pinnedStats().liveBuffers === 0);
  });
});

test('pinned buffers whose bytes stayed put are still reclaimed in a loop that never yields', () => {
  const loop = () => {
    ca.configure({ pinnedLimit: 8 * MiB });
    // In a function, so that no register of the loop holds the view.
    const drop = () => ca.allocPinned(4 * MiB).bytes.length;
    for (let round = 0; round < 12; round++) {
      drop();
      require('node:vm').runInNewContext('gc()'); // V8's own, and not one that we force
    }
    return ca.pinnedStats().collected;
  };
  expect(inProcess(loop, { flags: ['--expose-gc'] })).toBeGreaterThanOrEqual(10);
});

test.runIf(kMaxLength <= 2 ** 32)('the bytes of a pinned buffer longer than any Uint8Array are an error', () => {
  const read = (size) => {
    ca.configure({ backend: 'host', pinnedLimit: 2 * size });
    return String(thrownBy(() => ca.allocPinned(size).bytes));
  };
  expect(inProcess(read, { data: kMaxLength + 1 })).toMatch(/^RangeError: Expected byteLength to be at most/);
});
