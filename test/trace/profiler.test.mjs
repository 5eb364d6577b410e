import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { gzipSync } from 'node:zlib';
import { describe, expect, it } from 'vitest';
import { traceFile } from '../support/trace-file.mjs';

const require = createRequire(import.meta.url);
const { parseJson } = require('../../dist/cli/trace/json.js');
const { keepsEvent, PROFILE_KEYS } = require('../../dist/cli/trace/profiler.js');
const { withoutProfilerFaults } = require('../../dist/cli/trace/profiler-text.js');

// A made-up trace in the profiler's layout. 4,608 bytes are live before it, and it frees 512 of them.
const PROFILE = readFileSync(new URL('../fixtures/traces/profile.json', import.meta.url), 'utf8');
const FAULTY = PROFILE.replace('profile.json', 'C:\\users\\x.json').replace(
  '[\n',
  `[
  {
    "ph": "X", "cat": "python_function", "name": "torch\\cuda\\x.py {"a": "b", \x01\n(1): f", "pid": 7, "tid": 7,
    "args": {
      "Call stack": "C:\\users\\x.py(1): f", "blocks per SM": inf, "warps per SM": -nan, "bandwidth": N/A
    }
  },\n`,
);

const { read } = traceFile();

const eventsOf = ({ events, chunks: [{ op, bytes }] }) =>
  Array.from({ length: events }, (_, i) => `${'afx'[op[i]]} ${bytes[i]}`).join();
const memory = (args, ts) => ({ ph: 'i', name: '[memory]', ts, args: { 'Device Type': 1, 'Device Id': 0, ...args } });
const profileOf = (...events) => JSON.stringify({ traceEvents: events.map(memory) });
const counted = (Bytes, Addr, total) => ({ Bytes, Addr, 'Total Allocated': total });

describe("a trace of PyTorch's profiler", () => {
  it.each([
    ['as written', PROFILE],
    ['gzipped', gzipSync(PROFILE)],
    ['as a bare list', JSON.stringify(JSON.parse(PROFILE).traceEvents)],
    ['with numbers as text', PROFILE.replace(/(?<=: )-?[\d.]+/g, '"$&"')],
    ['with values that are not JSON', FAULTY],
    ['from Windows', FAULTY.replaceAll('\n', '\r\n')],
  ])('is read %s', async (_, content) => {
    const trace = await read(content);
    expect(eventsOf(trace)).toBe('a 4096,a 512,a 1024,f 512,a 2048,f 1024,x 65536');
    expect(trace).toMatchObject({ marks: [5], mayUnderstateNeed: false, warnings: [] });
  });

  it.each([
    ["AMD's", 6, 0],
    ["Intel's", 12, 1],
    ["Apple's", 13, -1],
  ])('is read from %s GPUs', async (_, type, id) => {
    const cpu = { 'Device Type': 0, 'Device Id': -1, ...counted(64, 2, 64) };
    expect(eventsOf(await read(profileOf(cpu, { 'Device Type': type, 'Device Id': id, ...counted(8, 1, 8) })))).toBe(
      'a 8',
    );
  });

  it.each([
    ['a comment', `// from run 4\n${PROFILE}`, 2],
    ['two, on one long line', `# a\n# b\n${profileOf(...Array(20_000).fill(counted(8, 1, 8)))}`, 3],
  ])('under %s gets a message that says so', async (_, content, line) => {
    await expect(read(content)).rejects.toThrow(`:${line}: JSON begins here, below other text`);
  });

  it('is mended the same wherever a chunk ends', async () => {
    const mend = async (texts) => {
      let all = '';
      for await (const text of withoutProfilerFaults(texts)) all += text;
      return JSON.parse(all);
    };
    const whole = await mend([FAULTY]);
    for (let at = 0; at < FAULTY.length; at++) {
      expect(await mend([FAULTY.slice(0, at), FAULTY.slice(at)])).toEqual(whole);
    }
  });

  it('does not keep operators and kernels in memory', async () => {
    const kernels = Array(50).fill({ ph: 'X', name: 'gemm' });
    const text = JSON.stringify([...kernels, memory({ Bytes: 8 }, 0)]);
    const kept = await parseJson([text], { keys: new Set(PROFILE_KEYS), prune() {}, keeps: keepsEvent });
    expect(kept.map(({ name }) => name)).toEqual(['gemm', '[memory]']);
  });

  it('without addresses pairs a free with the latest allocation of its size', async () => {
    const trace = await read(profileOf(...[8, 8, 16, -8, -32].map((Bytes) => ({ Bytes }))));
    expect(eventsOf(trace)).toBe('a 32,a 8,a 8,a 16,f 8,f 32');
    expect(trace.chunks[0].slot[4]).toBe(trace.chunks[0].slot[2]);
    expect(trace).toMatchObject({ mayUnderstateNeed: true, warnings: [expect.stringContaining('weights')] });
  });

  it('gives one GPU of several', async () => {
    const content = profileOf({ ...counted(8, 1, 8), 'Device Id': 3 }, counted(16, 1, 16));
    expect(await read(content)).toMatchObject({
      peakLiveBytes: 16,
      warnings: [expect.stringContaining('read device 0, which needs the most memory, and left out device 3')],
    });
    expect(await read(content, { device: 0 })).toMatchObject({ peakLiveBytes: 16, warnings: [] });
    await expect(read(content, { device: 1 })).rejects.toThrow('on device 1 (it has some on device 0, 3)');
  });

  it.each([
    ['a lost free', [counted(8, 1, 8), counted(16, 1, 16)], 'address was reused', false],
    ['a lost allocation that is freed', [counted(8, 1, 8), counted(-16, 2, 8)], 'live from the start', false],
    ['a lost allocation that stays', [counted(8, 1, 8), counted(8, 2, 1040)], '1 KiB more at its peak', true],
    ['frees alone', [counted(-8, 1, 8)], 'no allocation', true],
  ])('warns about %s', async (_, events, warning, mayUnderstateNeed) => {
    expect(await read(profileOf(...events))).toMatchObject({
      mayUnderstateNeed,
      warnings: [expect.stringContaining(warning)],
    });
  });

  it.each([
    ['no memory events', '{"traceEvents":[{"ph":"X","name":"add"}]}', 'profile_memory=True'],
    ['a bare list with none', '[{"ph":"X","name":"add"}]', 'profile_memory=True'],
    ['only the CPU', profileOf({ 'Device Type': 0, 'Device Id': -1, Bytes: 8 }), 'none on a GPU'],
    ['a fraction of a byte', profileOf({ Bytes: 1.5 }), 'memory event 1: Bytes must be a whole number'],
    ['a missing time', PROFILE.replace('"ts": 30,', ''), 'memory event 3: ts is missing'],
    ['a missing end', PROFILE.slice(0, -40), 'the JSON is truncated'],
  ])('gets one line for %s', async (_, content, problem) => {
    await expect(read(content)).rejects.toMatchObject({
      code: 'ERR_BAD_TRACE',
      message: expect.stringContaining(problem),
    });
  });
});
