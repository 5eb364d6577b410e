// Whatever the bytes, reading gives a sound trace or a one-line TraceError. See fuzz.js for long runs.

import assert from 'node:assert/strict';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { afterAll, describe, it } from 'vitest';

const require = createRequire(import.meta.url);
const { readTrace } = require('../../dist/cli/trace/read.js');
const { TraceError } = require('../../dist/cli/trace/error.js');
const { ALLOC, FAILED, FREE } = require('../../dist/cli/trace/trace.js');
const { toPickle } = require('../../dist/observe/pickle-writer.js');
const { fuzz, timeout } = require('./fuzz.js');

const fixture = (name) => readFileSync(new URL(`../fixtures/traces/${name}`, import.meta.url));

const folder = mkdtempSync(join(tmpdir(), 'fuzz-traces-'));
const file = join(folder, 'trace');
afterAll(() => rmSync(folder, { recursive: true }));

const ONE_LINE = /^\P{Cc}{1,500}$/u;

/** Checks that a trace is sound, and gives its events with each buffer named by the event that allocated it. */
function eventsOf(trace) {
  const { op, slot, bytes, stream, label } = trace.chunks[0];
  const live = new Map();
  const events = [];
  let [held, peak] = [0, 0];
  for (let i = 0; i < trace.events; i++) {
    assert.ok(Number.isSafeInteger(bytes[i]) && bytes[i] >= 0);
    assert.ok(stream[i] < trace.streams && label[i] < trace.labels.length);
    if (op[i] !== FAILED) assert.ok(slot[i] < trace.slots && live.has(slot[i]) === (op[i] === FREE));
    events.push({ op: op[i], id: op[i] === FREE ? live.get(slot[i]) : i, bytes: bytes[i], stream: stream[i] });
    if (op[i] === FREE) {
      assert.equal(bytes[i], bytes[live.get(slot[i])]);
      live.delete(slot[i]);
      held -= bytes[i];
    } else peak = Math.max(peak, held + bytes[i]);
    if (op[i] === ALLOC) {
      live.set(slot[i], i);
      held += bytes[i];
    }
  }
  assert.equal(trace.peakLiveBytes, peak);
  assert.ok(trace.marks.every((mark, i) => mark > (trace.marks[i - 1] ?? 0) && mark <= trace.events));
  for (const warning of trace.warnings) assert.match(warning, ONE_LINE);
  return events;
}

function read(content) {
  writeFileSync(file, content);
  return readTrace(file);
}

const traceOrError = (contents) =>
  fc.asyncProperty(contents, async (content) => {
    await read(content).then(eventsOf, (error) => {
      if (!(error instanceof TraceError)) throw error;
      assert.match(error.message, ONE_LINE);
    });
  });

function mutations(sample) {
  const edit = fc.tuple(fc.noBias(fc.nat(sample.length)), fc.nat(4), fc.uint8Array({ maxLength: 4 }), fc.boolean());
  const apply = (bytes, [at, drop, added, overwrite]) =>
    Buffer.concat([bytes.subarray(0, at), added, bytes.subarray(at + (overwrite ? added.length : drop))]);
  return fc.oneof(
    {
      weight: 4,
      arbitrary: fc.array(edit, { minLength: 1, maxLength: 3 }).map((edits) => edits.reduce(apply, sample)),
    },
    fc.nat(sample.length).map((length) => sample.subarray(0, length)),
  );
}

const after = (starts, rest) =>
  fc.tuple(fc.constantFrom(...starts), rest).map(([a, b]) => Buffer.concat([Buffer.from(a, 'latin1'), b]));
const soup = (...words) =>
  fc.array(fc.constantFrom(...words), { maxLength: 30, size: 'max' }).map((all) => Buffer.from(all.join(''), 'latin1'));

const snapshot = JSON.parse(fixture('snapshot.json'), (_, value) => (value > 2 ** 53 ? 7 : value));
function replaced([target, other]) {
  let index = 0;
  return JSON.stringify(snapshot, (_, value) => (index++ === target ? other : value));
}

const SAMPLES = ['trace-v1.csv', 'rmm.csv', 'profile.json', 'snapshot.json', 'snapshot-2.pickle', 'snapshot-5.pickle'];
const damaged = {
  ...Object.fromEntries(SAMPLES.map((name) => [`a mutated ${name}`, mutations(fixture(name))])),
  'mutated gzip': mutations(gzipSync(fixture('snapshot-4.pickle'))),
  'random bytes after the start of each format': after(
    ['', '\x80\x04', '\x1f\x8b', '\xff\xfe', '\xfe\xff', '{"', 'op,id,bytes\n'],
    fc.uint8Array(),
  ),
  'random pickle opcodes': after(
    ['\x80\x04}'],
    soup(...'(]})aesutN01.\x85\x86\x94', 'h\0', 'K\x01', 'I7\n', '\x8c\x08segments'),
  ).map((start) => Buffer.concat([start, Buffer.from('.')])),
  'random cells': after(
    ['op,id,bytes,stream,device\na,1,1\n', 'Action,Pointer,Size\nallocate,0x1,1\n'],
    soup(...',,,\n\r"#.01', '\na,', '\nf,', '\nx,,', '\nm', '\nfree,', '\nallocate,', '0x1', '1e3', '\x1b', '(nil)'),
  ),
  'a snapshot with any one value replaced': fc
    .tuple(fc.noBias(fc.nat(300)), fc.jsonValue({ maxDepth: 2 }))
    .map(replaced),
};

/** Events as `eventsOf` gives them, and the address of each. Addresses are reused, as an allocator's are. */
function historyOf(steps) {
  const live = new Map();
  const streams = [0];
  return steps.map(({ place, bytes, stream, fails }, id) => {
    const address = 0x7f2a00000000 + 512 * place;
    const held = live.get(place);
    if (live.delete(place)) return { address, event: { ...held, op: FREE, stream: 0 } };
    if (!streams.includes(stream)) streams.push(stream);
    const event = { op: fails ? FAILED : ALLOC, id, bytes, stream: streams.indexOf(stream) };
    if (!fails) live.set(place, event);
    return { address, event };
  });
}

const step = fc.record({
  place: fc.nat(5),
  bytes: fc.oneof(fc.nat(4096), fc.integer({ min: 1, max: 2 ** 40 })),
  stream: fc.nat(3),
  fails: fc.constantFrom(false, false, false, true),
});
const dialect = fc.record({
  delimiter: fc.constantFrom(',', ';', '\t', '|'),
  newline: fc.constantFrom('\n', '\r\n', '\r'),
  quoteAll: fc.boolean(),
  rotate: fc.nat(4),
  note: fc.string({ unit: fc.constantFrom(...'a ,;\t|"\n\\é😀') }),
  encoding: fc.constantFrom('utf8', 'utf16le', 'utf16be'),
  gzip: fc.boolean(),
  // Moves the content across the end of the first 64 KiB read.
  padding: fc.oneof(fc.constant(0), fc.noBias(fc.integer({ min: 65_000, max: 65_536 }))),
});

function encoded(text, { encoding }) {
  const bytes = Buffer.from(`\ufeff${text}`, encoding === 'utf8' ? 'utf8' : 'utf16le');
  return encoding === 'utf16be' ? bytes.swap16() : bytes;
}
const filler = ({ padding, encoding }) => 'x'.repeat(encoding === 'utf8' ? padding : padding / 2);

function table(header, rows, style) {
  const cell = (value) =>
    style.quoteAll || /[,;\t|"\n]/.test(value) ? `"${String(value).replaceAll('"', '""')}"` : value;
  const line = (cells) =>
    [...cells.slice(style.rotate), ...cells.slice(0, style.rotate)].map(cell).join(style.delimiter);
  const lines = [line([...header, 'note']), `#${filler(style)}`, ...rows.map((row) => line([...row, style.note])), ''];
  return encoded(lines.join(style.newline), style);
}

const hex = (number) => `0x${number.toString(16)}`;
const snapshotOf = (history, style, padding) => ({
  padding,
  device_traces: [
    history.map(({ address, event: { op, bytes, stream } }) => ({
      action: ['alloc', 'free_requested', 'oom'][op],
      addr: address,
      size: bytes,
      stream,
      note: style.note,
    })),
  ],
});

const WRITERS = {
  'our CSV': (history, style) =>
    table(
      ['op', 'id', 'bytes', 'stream'],
      history.map(({ address, event }) => ['afx'[event.op], address, event.bytes, event.stream]),
      style,
    ),
  'an RMM log': (history, style) =>
    table(
      ['Action', 'Pointer', 'Size', 'Stream'],
      history.map(({ address, event: { op, bytes, stream } }) => [
        ['allocate', 'free', 'allocate failure'][op],
        hex(address),
        bytes,
        hex(16 * stream),
      ]),
      style,
    ),
  JSON: (history, style) => encoded(JSON.stringify(snapshotOf(history, style, filler(style))), style),
  'a profile': (history, style) => {
    let total = 0;
    const events = history.map(({ address, event: { op, bytes } }, ts) => {
      const Bytes = op === FREE ? -bytes : bytes;
      if (op !== FAILED) total += Bytes;
      const args = { 'Device Type': 1, 'Device Id': 0, Addr: address, Bytes, 'Total Allocated': total };
      return { ph: 'i', name: op === FAILED ? '[OutOfMemory]' : '[memory]', ts, args };
    });
    return encoded(JSON.stringify({ traceName: filler(style) + style.note, traceEvents: events.reverse() }), style);
  },
  'a pickle': (history, style) => toPickle(snapshotOf(history, style, 'x'.repeat(style.padding))),
};

/** A profile has no streams and no empty buffers, and one without an allocation gets a warning. */
const forProfile = (steps) =>
  steps.map((each, i) => ({ ...each, stream: 0, bytes: each.bytes || 1, fails: each.fails && i > 0 }));
const histories = (name) =>
  fc.array(step, { minLength: 1 }).map((steps) => historyOf(name === 'a profile' ? forProfile(steps) : steps));

const roundTrip = (name, write) =>
  fc.asyncProperty(histories(name), dialect, async (history, style) => {
    const content = write(history, style);
    const trace = await read(style.gzip ? gzipSync(content) : content);
    assert.deepEqual(trace.warnings, []);
    assert.deepEqual(
      eventsOf(trace),
      history.map(({ event }) => event),
    );
  });

const budget = { cases: 30, of: Object.keys({ ...damaged, ...WRITERS }).length };

describe('any bytes give a trace or one clear error', { timeout }, () => {
  it.each(Object.entries(damaged))('%s', (name, contents) => fuzz(name, traceOrError(contents), budget));
});

describe('any history reads back exactly, however it is saved', { timeout }, () => {
  it.each(Object.entries(WRITERS))('%s', (name, write) => fuzz(name, roundTrip(name, write), budget));
});
