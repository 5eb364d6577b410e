import { readFileSync, truncateSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { gzipSync } from 'node:zlib';
import { describe, expect, it } from 'vitest';
import { traceFile } from '../support/trace-file.mjs';

const require = createRequire(import.meta.url);
const { readTrace } = require('../../dist/cli/trace/read.js');
const { LIMITS } = require('../../dist/cli/trace/limits.js');
const { parseJson } = require('../../dist/cli/trace/json.js');
const { parsePickle } = require('../../dist/cli/trace/pickle.js');
const { SNAPSHOT_FILTER } = require('../../dist/cli/trace/snapshot.js');

// Python's pickle and json modules wrote the snapshots, all from the same data.
const fixture = (name) => readFileSync(new URL(`../fixtures/traces/${name}`, import.meta.url));
const JSON_TEXT = fixture('snapshot.json').toString();
const RMM = fixture('rmm.csv').toString();
const pickle = (body) => Buffer.from(`\x80\x04${body}`, 'latin1');
const history = (...entries) => JSON.stringify({ device_traces: [entries] });

const { file, read } = traceFile();

/** Each event as `op bytes stream label`. */
function eventsOf({ events, labels, chunks: [{ op, bytes, stream, label }] }) {
  return Array.from({ length: events }, (_, i) =>
    `${'afx'[op[i]]} ${bytes[i]} ${stream[i]} ${labels[label[i]]}`.trim(),
  );
}

describe('labels', () => {
  it('come from the label column, and pass to the free', async () => {
    const trace = await read(
      'op,id,bytes,stream,device,time_us,label\na,0,8,0,1,5,"a, ""b"""\nm,,,,,6,\nx,,9,0,1,7,"c"\nf,0,,,1,8,\n',
    );
    expect(eventsOf(trace)).toEqual(['a 8 0 a, "b"', 'x 9 0 c', 'f 8 0 a, "b"']);
    expect(trace).toMatchObject({ labels: ['', 'a, "b"', 'c'], marks: [1], warnings: [] });
  });

  it('are bounded in count and length', async () => {
    const rows = Array.from({ length: LIMITS.labels + 5 }, (_, i) => `x,,1,${i || 'long'.repeat(100)}\n`);
    const { labels, warnings } = await read(`op,id,bytes,label\n${rows.join('')}`);
    expect([labels.length, labels[1].length, labels.at(-1)]).toEqual([LIMITS.labels, LIMITS.labelLength, '(other)']);
    expect(warnings).toEqual([expect.stringContaining('65,536 labels')]);
  });
});

describe('a PyTorch snapshot', () => {
  it.each([
    ...[2, 3, 4, 5].map((protocol) => [`pickle protocol ${protocol}`, fixture(`snapshot-${protocol}.pickle`)]),
    ['a gzipped pickle', gzipSync(fixture('snapshot-4.pickle'))],
    ['JSON', JSON_TEXT],
    ['JSON with numbers as text', JSON_TEXT.replace(/(?<=: |\[|, )[\d.]+/g, '"$&"')],
    ['gzipped JSON', gzipSync(JSON_TEXT)],
    ['JSON in UTF-16', Buffer.from(`\ufeff${JSON_TEXT.replaceAll(', ', ',\r\n\t')}`, 'utf16le')],
  ])('that starts late is read from %s', async (_, content) => {
    const trace = await read(content);
    expect(eventsOf(trace)).toEqual([
      'a 1000 0 entrée "1"',
      'a 500 0',
      'f 500 0',
      'a 300 0 step (train.py:12)',
      'a 70000 1 torch::autograd::generated::MmBackward0::apply',
      'x 5000000000 0 step (train.py:12)',
      'f 70000 0 torch::autograd::generated::MmBackward0::apply',
    ]);
    expect(trace.warnings).toEqual([
      expect.stringContaining('read device 1, which ran out of memory, and left out device 2'),
    ]);
  });

  it('gives the live blocks of a device with no history', async () => {
    const trace = await read(JSON_TEXT, { device: 2 });
    expect(eventsOf(trace)).toEqual(['a 77 0']);
    expect(trace.warnings).toEqual([expect.stringContaining('no history')]);
    await expect(read(JSON_TEXT, { device: 0 })).rejects.toThrow('on device 0 (it has some on device 1, 2)');
  });

  it('may be a bare list of segments whose blocks have no address', async () => {
    const blocks = [512, 1024].map((size) => ({ size, state: 'active_allocated' }));
    expect(eventsOf(await read(JSON.stringify([{ address: 4096, blocks }])))).toEqual(['a 512 0', 'a 1024 0']);
  });

  it('warns about a free that the history lost', async () => {
    const trace = await read(history({ action: 'alloc', addr: 1, size: 8 }, { action: 'alloc', addr: 1, size: 9 }));
    expect(eventsOf(trace)).toEqual(['a 8 0', 'f 8 0', 'a 9 0']);
    expect(trace.warnings).toEqual([expect.stringContaining('gaps')]);
  });

  describe('that may hide what the program needed', () => {
    const GiB = 2 ** 30;
    const alloc = { action: 'alloc', addr: 512, size: 8 };
    const free = { action: 'free_completed', addr: 512, size: 8 };
    const blocks = [{ address: 0, size: 512, state: 'active_allocated' }];
    const snapshot = (entries, ...segments) =>
      JSON.stringify({ segments: [{ blocks }, ...segments], device_traces: [entries] });

    it.each([
      ['no history', snapshot([]), 'no history'],
      ['a single free', snapshot([free]), 'too short'],
      ['a single allocation', snapshot([alloc]), 'too short'],
      ['frees and a failure', snapshot([free, { action: 'oom', size: 9 }]), 'too short'],
      ['far more reserved than its history needs', snapshot([alloc, free], { total_size: GiB }), 'already held 1 GiB'],
      ['a private pool', snapshot([alloc, free], { segment_pool_id: [0, 1] }), 'private pools'],
    ])('says so for %s', async (_, content, reason) => {
      expect(await read(content)).toMatchObject({
        mayUnderstateNeed: true,
        warnings: [expect.stringContaining(reason)],
      });
    });

    it.each([
      [
        'its history reserved the memory',
        snapshot([{ action: 'segment_alloc', size: GiB }, alloc], { total_size: GiB }),
      ],
      ["the private pool is another device's", snapshot([alloc, free], { device: 1, segment_pool_id: [1, 0] })],
    ])('is trusted if %s', async (_, content) => {
      expect(await read(content)).toMatchObject({ mayUnderstateNeed: false, warnings: [] });
    });
  });

  it('tells apart addresses that differ only in the last of 64 bits', async () => {
    const entries = ['4', '5'].map((last) => `{"action":"alloc","size":8,"addr":1844674407370955161${last}}`);
    expect(await read(`{"device_traces":[[${entries}]],"x": NaN, "y": 0}`)).toMatchObject({
      peakLiveBytes: 16,
      warnings: [],
    });
  });

  it('parses the same when it arrives a byte at a time', async () => {
    const bytes = [...fixture('snapshot-4.pickle')].map((byte) => Buffer.of(byte));
    const whole = await parseJson([JSON_TEXT], SNAPSHOT_FILTER);
    expect(await parseJson([...JSON_TEXT], SNAPSHOT_FILTER)).toEqual(whole);
    expect(await parsePickle(bytes, SNAPSHOT_FILTER)).toEqual(whole);
  });
});

describe('an RMM log', () => {
  it.each([
    ['as written', RMM],
    ['gzipped', gzipSync(RMM)],
    ['from a spreadsheet', `\ufeff[run 4]\r\n${RMM.toUpperCase().replaceAll(',', ';').replaceAll('\n', '\r\n')}`],
  ])('is read %s', async (_, content) => {
    const trace = await read(content);
    expect(eventsOf(trace).join()).toBe('a 4096 0,a 2500000 1,a 256 2,f 4096 0,a 512 3,x 8589934592 0,f 2500000 0');
    expect(trace.warnings).toEqual([]);
  });

  it('may start mid-run and end mid-line', async () => {
    const { warnings } = await read(RMM.replace(/\n.*/, '').slice(0, -30));
    expect(warnings).toEqual([expect.stringContaining('mid-line'), expect.stringContaining('mid-run')]);
  });
});

describe('a bad file', () => {
  it.each([
    ['a pickled object', pickle('ccollections\nOrderedDict\n)R.'), 'only plain data is read'],
    ['a pickled name', pickle('\x8c\x04math\x8c\x02pi\x93.'), 'only plain data is read'],
    ['a later protocol', Buffer.from([0x80, 6, 0x4e, 0x2e]), 'protocol 6 is not supported'],
    ['a truncated pickle', fixture('snapshot-4.pickle').subarray(0, -1), 'the pickle is truncated'],
    ['a list that holds itself', pickle('}\x8c\x08segments]\x94h\x00as.'), 'must be a list of dictionaries'],
    ['a deep pickle', pickle('('.repeat(LIMITS.nesting + 1)), 'nested more than 64'],
    ['a huge string', pickle('X\xff\xff\xff\x7f'), 'a value is longer than'],
    ['a huge memo index', pickle('Nr\xff\xff\xff\x7f.'), 'out of order'],
    ['other JSON', '{ "name": "x" }', 'found no "segments"'],
    ['truncated JSON', JSON_TEXT.slice(0, 200), 'the JSON is truncated'],
    ['broken JSON', '{\n"segments" []}', 'not valid near line 2: "[]}"'],
    ['two snapshots', JSON_TEXT + JSON_TEXT, 'not valid near line 2'],
    ['deep JSON', '['.repeat(LIMITS.nesting + 1), 'nested more than 64'],
    ['an endless string', `{"${'a'.repeat(2 * LIMITS.rowLength)}`, 'a value is longer than'],
    ['an empty snapshot', '{"segments":[],"device_traces":[[]]}', 'no allocations'],
    ['a negative size', history({ action: 'alloc', addr: 1, size: -1 }), 'entry 1: size must be a whole number'],
    ['text for a pointer', RMM.replace('(nil)', 'none'), ':4: pointer must be an address'],
    ['an unknown action', RMM.replace('free', 'grow'), ':6: action must be'],
    ['an RMM size that lost digits', RMM.replace('8589934592', '8.59E+09'), ':9: size "8.59E+09" has lost digits'],
  ])('gets one line for %s', async (_, content, problem) => {
    await expect(read(content)).rejects.toMatchObject({
      code: 'ERR_BAD_TRACE',
      message: expect.stringContaining(problem),
    });
  });

  it('is refused by its size before it is read', async () => {
    writeFileSync(file, '');
    truncateSync(file, LIMITS.fileBytes + 1);
    await expect(readTrace(file)).rejects.toThrow('larger than 4 GiB');
  });
});
