import { mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeEach, expect, test, vi } from 'vitest';
import { readTrace } from '../../dist/cli/trace/read.js';
import { ca, fresh, GiB, MiB, runScript, thrownBy } from '../support/harness.js';
import { BACKENDS, outputOf, ROOT, runNodeSync } from '../support/programs.js';

const folder = mkdtempSync(join(tmpdir(), 'record-'));
const file = join(folder, 'trace.csv');
afterAll(() => rmSync(folder, { recursive: true }));
beforeEach(() => fresh({ capacity: GiB }));

/** The rows about buffers, without their pools, their times, or the empty `escaped` cell. */
const rows = () =>
  readFileSync(file, 'utf8')
    .trimEnd()
    .split('\n')
    .slice(1)
    .filter((row) => !row.startsWith('h,'))
    .map((row) => row.replace(/^((?:[^,]*,){5})\d*,\d+,,/, '$1'));

test('a trace has the live buffers, then streams, devices, labels, failures and the end of each outermost scope', async () => {
  const early = ca.alloc(100);
  const stream = new ca.Stream({ device: 1 });
  const recording = ca.record(file);
  ca.scope(() => {
    ca.alloc(MiB, { label: 'a "b",\nc' });
    ca.scope(() => void ca.alloc(7, { stream }));
  });
  thrownBy(() => ca.alloc('2GiB', { label: 'too much' }));
  ca.allocPinned(5).free();
  early.free();
  recording.stop();
  ca.alloc(1).free();
  expect(rows()).toEqual([
    'a,0,100,0,0,',
    'a,1,1048576,0,0,"a ""b"", c"',
    'a,2,7,1,1,',
    'f,2,,,1,',
    'f,1,,,0,',
    'm,,,,,',
    'x,,2147483648,0,0,"too much"',
    'f,0,,,0,',
  ]);
  const trace = await readTrace(file, { device: 0 });
  expect([trace.events, trace.marks.length, trace.peakLiveBytes]).toEqual([5, 1, 2 * GiB + 100]);
});

test('cache hits, collected buffers and freeAll are recorded, and a call site stands in for a label', () => {
  ca.alloc(8).free();
  ca.configure({ captureStacks: true });
  const recording = ca.record(file);
  ca.alloc(8);
  for (let i = 0; i < 40; i++) ca.alloc('64MiB');
  ca.freeAll();
  recording.stop();
  expect(ca.stats().collected).toBeGreaterThan(0);
  expect(rows().filter((row) => row[0] === 'f')).toHaveLength(41);
  expect(rows()[0]).toMatch(/^a,0,8,0,0,"at .*record\.test\.mjs:\d+/);
});

test('rows reach the disk while the recording runs', async () => {
  const recording = ca.record(file);
  for (let i = 0; i < 20_000; i++) ca.alloc(8).free();
  expect(statSync(file).size).toBeGreaterThan(500_000);
  await vi.waitFor(() => expect(rows()).toHaveLength(40_000), 20_000);
  recording.stop();
});

test('a second recording, or a bad path, throws and harms nothing', () => {
  expect(() => ca.record(join(folder, 'missing', 'trace.csv'))).toThrow(/Cannot record to .*No such file/);
  for (const bad of [undefined, 3, '', 'a\0b']) expect(() => ca.record(bad)).toThrow(TypeError);
  const first = ca.record(file);
  first.stop();
  const second = ca.record(file);
  ca.alloc(1).keep();
  expect(thrownBy(() => ca.record(file)).code).toBe('ERR_INVALID_STATE');
  first.stop();
  ca.freeAll();
  second.stop();
  expect(rows()).toEqual(['a,0,1,0,0,', 'f,0,,,0,']);
});

test.each([
  ['process.exit()', 'process.exit(0)', 0, 'a,1,20,0,0,'],
  ['an uncaught out-of-memory error', "ca.alloc('1TiB')", 1, 'x,,1099511627776,0,0,'],
])('the variable records an unedited program, workers included, up to %s', (_, ending, status, last) => {
  const worker = `require(${JSON.stringify(join(import.meta.dirname, '../..'))}).alloc(10).transfer()`;
  const script = `ca.stats();
    new (require('node:worker_threads').Worker)(${JSON.stringify(worker)}, { eval: true }).on('exit', () => {
      globalThis.held = ca.alloc(20); ${ending} });`;
  expect(runScript(script, { env: { CUDA_ALLOCATOR_RECORD: file } }).status).toBe(status);
  expect([rows()[0], rows().at(-1)]).toEqual(['a,0,10,0,0,', last]);
});

test.each([
  ['at once', 'for (let i = 0; i < 3; i++) cluster.fork();'],
  ['in turn', "let left = 2; cluster.fork(); cluster.on('exit', () => left-- > 0 && cluster.fork());"],
])('cluster workers that run %s each get a whole file', async (_, forks) => {
  const own = mkdtempSync(join(folder, 'cluster-'));
  const script = `const [cluster, ca] = ['node:cluster', ${JSON.stringify(ROOT)}].map(require);
    if (cluster.isPrimary) { ${forks} } else {
      for (let i = 0; i < 5000; i++) ca.alloc(cluster.worker.id).free();
      console.log(process.pid);
      setTimeout(() => process.exit(), 300);
    }`;
  writeFileSync(`${own}.cjs`, script);
  const env = { ...BACKENDS.host, CUDA_ALLOCATOR_RECORD: join(own, 'trace.csv') };
  const pids = outputOf(runNodeSync([`${own}.cjs`], { env })).split('\n');
  const names = readdirSync(own).sort();
  expect(names.map((name) => name.replace(new RegExp(`\\.(${pids.join('|')})\\.`), '.PID.'))).toEqual([
    'trace.PID.csv',
    'trace.PID.csv',
    'trace.csv',
  ]);
  const traces = await Promise.all(names.map((name) => readTrace(join(own, name))));
  expect(traces.map(({ events, peakLiveBytes, warnings }) => [peakLiveBytes, events, warnings]).sort()).toEqual(
    [1, 2, 3].map((bytes) => [bytes, 10_000, []]),
  );
});

test('a process leaves alone a file that another is recording to, and replaces it afterwards', () => {
  const recording = ca.record(file);
  ca.alloc(7).free();
  const record = () => runScript('ca.alloc(9).free()', { env: { CUDA_ALLOCATOR_RECORD: file } });
  expect(record().stderr).toMatch(/records to .*trace\.\d+\.csv/);
  recording.stop();
  expect(rows()[0]).toBe('a,0,7,0,0,');
  expect([record().stderr, rows()]).toEqual(['', ['a,0,9,0,0,', 'f,0,,,0,']]);
});

test('a label that a spreadsheet would run stays text, and reads back unchanged', async () => {
  const labels = ['=1+1', '+1', '-2', '@SUM(A1)', "'=1", "'quoted'", 'a;=1+1', 'a; -b;c', '"=1', 'plain = text'];
  const recording = ca.record(file);
  for (const label of [...labels, '\t=2']) ca.alloc(1, { label }).free();
  recording.stop();
  const text = readFileSync(file, 'utf8');
  expect(text).toContain(`,1,"'=1+1"\n`);
  expect(text).not.toMatch(/(,"|;)[\s"]*[=+\-@]/);
  expect((await readTrace(file)).labels).toEqual(['', ...labels, '=2']);
});

test('a bad path in the variable names it', () => {
  const { stderr } = runScript('ca.alloc(1)', { env: { CUDA_ALLOCATOR_RECORD: folder } });
  expect(stderr).toMatch(/CUDA_ALLOCATOR_RECORD: Cannot record/);
});

test.each([50_000, 1])('a full disk warns once and stops the recording, not the program (%d pairs)', (pairs) => {
  const script = `ca.record('/dev/full'); for (let i = 0; i < ${pairs}; i++) ca.alloc(8).free(); console.log(ca.stats().frees)`;
  const { status, stdout, stderr } = runScript(script);
  expect([status, Number(stdout)]).toEqual([0, pairs]);
  expect(stderr.match(/stopped recording to \/dev\/full: No space left/g)).toHaveLength(1);
});
