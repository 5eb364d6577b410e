import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { traceFile } from '../support/trace-file.mjs';

const require = createRequire(import.meta.url);
const { readTrace } = require('../../dist/cli/trace/read.js');
const { LIMITS } = require('../../dist/cli/trace/limits.js');
const { CHUNK_EVENTS, eventAt, lineOf } = require('../../dist/cli/trace/trace.js');

const V1 = fileURLToPath(new URL('../fixtures/traces/trace-v1.csv', import.meta.url));
const HEADER = 'op,id,bytes,stream\n';
const CLEAN = `${HEADER}a,0,1024,0\na,1,2500000,7\nf,0,,\nm,,,\na,0,512,0\n`;

const { folder, file, read } = traceFile('trace.csv');

/** Each event as `op slot bytes stream`. */
function eventsOf(trace) {
  return Array.from({ length: trace.events }, (_, event) => {
    const { op, slot, bytes, stream } = eventAt(trace, event);
    return `${'afx'[op]} ${slot} ${bytes} ${stream}`;
  });
}

const eachLine = (change) => `${CLEAN.trimEnd().split('\n').map(change).join('\n')}\n`;
const eachCell = (change) => eachLine((line) => line.split(',').map(change).join(','));

describe('our format', () => {
  it('opens a version 1 trace with every optional column', async () => {
    const trace = await readTrace(V1);
    expect(trace).toMatchObject({ marks: [7, 11], streams: 2, peakLiveBytes: 1191186432, warnings: [] });
    expect(eventsOf(trace)).toEqual([
      'a 0 67108864 0',
      'a 1 4096 0',
      'a 2 0 0',
      'a 3 25165824 1',
      'a 4 1000001 0',
      'f 3 25165824 0',
      'f 4 1000001 0',
      'a 4 50331648 1',
      'x 0 1073741824 0',
      'f 2 0 0',
      'f 4 50331648 0',
    ]);
  });

  it('opens a version 2 trace, with a resize as a free and an allocation', async () => {
    const trace = await readTrace(V1.replace('trace-v1', 'trace-v2'));
    expect(trace).toMatchObject({
      marks: [7],
      peakLiveBytes: 104858600,
      maxBytes: new Map([[0, 2 ** 30]]),
      warnings: [],
    });
    expect(eventsOf(trace).slice(2, 4)).toEqual(['f 0 4194304 0', 'a 0 104857600 0']);
    expect([1, 2, 3, 6].map((event) => eventAt(trace, event).resizes)).toEqual([false, true, true, false]);
  });

  it('opens a version 3 trace, and removes an apostrophe only from a label that is marked as escaped', async () => {
    const { labels, events } = await readTrace(V1.replace('trace-v1', 'trace-v3'));
    expect([labels, events]).toEqual([['', '=1+1', 'cache'], 3]);
    expect((await read(`op,id,bytes,label\na,0,1,"'=1+1"\n`)).labels).toEqual(['', "'=1+1"]);
  });

  it('opens a version 4 trace, with what each pool held, and a label that came later', async () => {
    const trace = await readTrace(V1.replace('trace-v1', 'trace-v4'));
    expect([1, 3].map((event) => trace.labels[eventAt(trace, event).label])).toEqual(['vad outputs', 'vad outputs']);
    const at = ({ seconds, reserved, live, asleep }, time) =>
      [reserved, live, asleep].map((levels) => levels[seconds.findLastIndex((each) => each <= time)]);
    expect(trace.recorded.map((pool) => [pool.name, at(pool, 0.5), at(pool, 1), at(pool, 3)])).toEqual([
      ['All pools', [6291456, 3149824, 0], [2097152, 1000, 0], [8388608, 3146728, 0]],
      ['Allocator 1: vad', [6291456, 3149824, 0], [0, 0, 1], [6291456, 3145728, 0]],
      ['The default pool', [undefined, undefined, undefined], [2097152, 1000, 0], [2097152, 1000, 0]],
    ]);
  });

  it('keeps every brief drop of a long recording, in bounded space, for any number of pools', async () => {
    const rows = Array.from({ length: 60_000 }, (_, at) => `h,,${at % 20_000 === 9999 ? 0 : 100 + (at % 7)},0,${at}\n`);
    const others = Array.from({ length: 500 }, (_, pool) => `h,,1,${pool + 1},60000\n`);
    const { recorded } = await read(`op,id,bytes,pool,time_us\n${rows.join('')}${others.join('')}a,0,1,0,60000\n`);
    const { reserved } = recorded[1];
    expect([reserved.filter((bytes) => bytes === 0).length, Math.max(...reserved)]).toEqual([3, 106]);
    expect(reserved.length).toBeLessThan(5000);
    expect([recorded.length, recorded.at(-1).name, recorded.at(-1).reserved.at(-1)]).toEqual([18, 'Other pools', 485]);
  });

  it("ignores somebody's own columns named pool and time_us", async () => {
    expect(await read('op,id,bytes,pool,time_us\na,0,8,main,1.5\n')).toMatchObject({ events: 1, recorded: [] });
  });

  it('says that UTF-16 needs its mark', async () => {
    await expect(read(Buffer.from(CLEAN, 'utf16le'))).rejects.toThrow('UTF-16 needs its byte-order mark');
  });

  it('takes the greatest size as the maximum if none is given, and leaves out resizes on other devices', async () => {
    const trace = await read('op,id,bytes,device\na,0,10,0\na,1,10,1\nr,1,99,1\nr,1,98,\nr,0,30,\nr,0,5,0\n', {
      device: 0,
    });
    expect(trace).toMatchObject({ events: 5, peakLiveBytes: 30, maxBytes: new Map([[0, 30]]) });
  });

  it('keeps order and line numbers through a long CRLF trace', async () => {
    const pairs = CHUNK_EVENTS;
    const rows = Array.from({ length: pairs }, (_, i) => `a,${i},${i},0\r\nf,${i},,\r\n`);
    const trace = await read(HEADER + rows.join(''));
    expect(trace).toMatchObject({ events: 2 * pairs, slots: 1, peakLiveBytes: pairs - 1 });
    expect(eventsOf(trace).at(-1)).toBe(`f 0 ${pairs - 1} 0`);
    expect(lineOf(trace, 2 * pairs - 1)).toBe(2 * pairs + 1);
  });

  it('tells apart ids that are too long for a number', async () => {
    const trace = await read(
      `${HEADER}a,18446744073709551614,1,0\na,18446744073709551615,2,0\nf,18446744073709551614,,\n`,
    );
    expect(eventsOf(trace)).toEqual(['a 0 1 0', 'a 1 2 0', 'f 0 1 0']);
  });

  it('reads the same events whatever a quoted label holds', async () => {
    const character = fc.constantFrom('"', ',', ';', '\n', '\r\n', '#', ' ', 'a', '\0', 'é', '💾');
    const property = fc.asyncProperty(fc.string({ unit: character }), async (label) => {
      const trace = await read(`op,label,id,bytes\na,"${label.replaceAll('"', '""')}",0,64\nf,,0,\n`);
      expect(eventsOf(trace)).toEqual(['a 0 64 0', 'f 0 64 0']);
    });
    await fc.assert(property, { seed: 1 });
  });
});

describe('a trace that went through a spreadsheet or Windows', () => {
  it.each([
    ['gzip under a plain name', gzipSync(CLEAN)],
    ['a byte-order mark', `\ufeff${CLEAN}`],
    ['UTF-16LE', Buffer.from(`\ufeff${CLEAN}`, 'utf16le')],
    ['UTF-16BE', Buffer.from(`\ufeff${CLEAN}`, 'utf16le').swap16()],
    ['gzipped UTF-16', gzipSync(Buffer.from(`\ufeff${CLEAN}`, 'utf16le'))],
    ['CRLF', CLEAN.replaceAll('\n', '\r\n')],
    ['CR', CLEAN.replaceAll('\n', '\r')],
    ['no last line break', CLEAN.trimEnd()],
    ['semicolons', `sep=;\n${CLEAN.replaceAll(',', ';')}`],
    ['tabs', CLEAN.replaceAll(',', '\t')],
    ['quotes', eachCell((cell) => `"${cell}"`)],
    ['padding', eachCell((cell) => ` ${cell} `)],
    ['upper case', CLEAN.toUpperCase()],
    ['another column order', eachLine((line) => line.split(',').reverse().join(','))],
    ['an unknown column', eachLine((line, i) => `${i ? 'text' : 'note'},${line}`)],
    ['trailing cells dropped', eachLine((line) => line.replace(/,+$/, ''))],
    ['blank rows and comments', eachLine((line) => `${line}\n\n,,,\n# note`)],
    ['a title', `Memory, "run 4\n,,,\n${CLEAN}`],
    ['a repeated header', CLEAN.replace('m,,,', `m,,,\n${HEADER}`)],
    ['thousands separators', CLEAN.replace('1024', '"1,024"').replace('2500000', '2.500.000')],
    ['numbers as floats', CLEAN.replace(/\d+/g, '$&.0')],
    ['scientific notation with every digit', CLEAN.replace('1024', '1.024E+03')],
    ['hexadecimal ids', CLEAN.replace(/^([af]),/gm, '$1,0x7f000000000')],
  ])('reads the same with %s', async (_, content) => {
    const trace = await read(content);
    expect(eventsOf(trace)).toEqual(['a 0 1024 0', 'a 1 2500000 1', 'f 0 1024 0', 'a 0 512 0']);
    expect(trace).toMatchObject({ marks: [3], warnings: [] });
  });
});

describe('an incomplete trace', () => {
  it('skips frees of unknown ids, with one warning', async () => {
    const trace = await read(`${HEADER}f,8,,\na,0,64,0\nf,9,,\n`);
    expect(eventsOf(trace)).toEqual(['a 0 64 0']);
    expect(trace.warnings).toEqual([expect.stringMatching(/:2: skipped 2 frees.*mid-run/)]);
  });

  it('skips failed requests that no device could serve, with one warning', async () => {
    const absurd = `x,,${LIMITS.liveBytes + 1},0\n`;
    const trace = await read(`${HEADER}${absurd}a,0,64,0\n${absurd}`);
    expect(eventsOf(trace)).toEqual(['a 0 64 0']);
    expect(trace.warnings).toEqual([expect.stringMatching(/:2: skipped each failed request above 16 TiB/)]);
  });

  it('never misreads a row, wherever the file is cut', { timeout: 30_000 }, async () => {
    const text = readFileSync(V1, 'utf8');
    const whole = eventsOf(await readTrace(V1));
    for (let length = text.indexOf('a,1,'); length < text.length; length++) {
      const events = eventsOf(await read(text.slice(0, length)));
      expect(events).toEqual(whole.slice(0, events.length));
    }
  });

  it.each([
    [`${CLEAN}a,5,10`, /:7: the trace ends mid-line/],
    [`${CLEAN}a,5,10,"0`, /:7: the trace ends mid-line/],
    ['op,id,bytes\na,0,64\na,1,', /:3: the trace ends mid-line/],
    ['op,id,bytes\na,0,64', /:2: .*bytes may be cut short/],
  ])('warns about the end of %j', async (content, warning) => {
    expect((await read(content)).warnings).toEqual([expect.stringMatching(warning)]);
  });
});

describe('a trace of several devices', () => {
  const DEVICES = 'op,id,bytes,device\na,0,10,1\na,0,20,2\na,1,30,2\nf,1,,\nf,0,,1\n';

  it('gives the one that needs the most, or else one that ran out, and says which', async () => {
    const trace = await read(DEVICES);
    expect(eventsOf(trace)).toEqual(['a 0 20 0', 'a 1 30 0', 'f 1 30 0']);
    expect(trace.warnings).toEqual([
      expect.stringContaining('device 2, which needs the most memory, and left out device 1'),
    ]);
    expect(await read('op,id,bytes,device\na,0,90,0\na,1,10,1\nx,,20,1\n')).toMatchObject({
      peakLiveBytes: 30,
      warnings: [expect.stringContaining('read device 1, which ran out of memory')],
    });
  });

  it('gives the device asked for', async () => {
    const trace = await read(DEVICES, { device: 2 });
    expect(eventsOf(trace)).toEqual(['a 0 20 0', 'a 1 30 0', 'f 1 30 0']);
    expect(trace.warnings).toEqual([]);
  });

  it('names the devices it has when asked for another', async () => {
    await expect(read(DEVICES, { device: 0 })).rejects.toThrow(
      'no allocations on device 0 (it has some on device 1, 2)',
    );
  });
});

describe('a bad trace', () => {
  const streams = Array.from({ length: LIMITS.streams }, (_, i) => `a,${i},1,${i + 1}\n`).join('');
  const corrupt = gzipSync(CLEAN);
  corrupt[corrupt.length - 6] ^= 1;

  it.each([
    ['an empty file', '', ': the file is empty'],
    ['a header alone', HEADER, ': the trace has no allocations'],
    ['other text', '[section]\nname = x\n', ': not a trace: found no header'],
    ['binary data', Buffer.from([0x7f, 0x45, 0x4c, 0x46, 0, 0]), ': not a trace: expected CSV text'],
    ['a workbook', 'PK\x03\x04', ': not a trace: a zip archive or a workbook'],
    ['truncated gzip', gzipSync(CLEAN).subarray(0, -12), ': the gzip data is truncated'],
    ['corrupt gzip', corrupt, ': the gzip data is corrupt'],
    ['a missing column', 'op,id,size\na,0,1\n', ':1: the header has no "bytes" column'],
    ['a doubled column', 'op,id,bytes,Bytes\n', ':1: the header has two "bytes" columns'],
    ['a resize of an id that is not live', `${CLEAN}r,9,1,\n`, ':7: id "9" is resized, but is not live'],
    ['an absurd maximum', `${CLEAN}e,0,${2 ** 48},\n`, ':7: a buffer may grow to at most 128 TiB'],
    ['an unknown op', `${CLEAN}\x1b[2J,1,1,0\n`, ':7: op must be a, f, e, r, l, x, m, h, s or w, received "?[2J"'],
    ['a live id', `${CLEAN}a,1,1,0\n`, ':7: id "1" is allocated again'],
    ['a missing size', `${HEADER}a,0,,0\n`, ':2: bytes is missing'],
    ['a negative size', `${HEADER}a,0,-1,0\n`, ':2: bytes must be a whole number'],
    ['a fractional size', `${HEADER}a,0,1.5,0\n`, ':2: bytes must be a whole number'],
    ['an ambiguous size', 'op;id;bytes\na;0;1,024\n', ':2: bytes "1,024" is ambiguous'],
    ['an unquoted separator', `${HEADER}a,0,1,024,0\n`, ':2: 5 cells under 4 columns'],
    ['a size that lost digits', `${HEADER}a,0,1.5E+09,0\n`, ':2: bytes "1.5E+09" has lost digits'],
    ['an id that lost digits', `${HEADER}a,1.40737E+14,1,0\n`, ':2: id "1.40737E+14" has lost digits'],
    ['an open quote', `${HEADER}a,0,1,"0\nf,0,,\n`, ':2: a quote is never closed'],
    ['an ambiguous free', 'op,id,bytes,device\na,0,1,0\na,0,1,1\nf,0,,\n', ':4: id "0" is live on two devices'],
    ['too large a size', `${HEADER}a,0,${LIMITS.liveBytes + 1},0\n`, ':2: more than 16 TiB'],
    ['too long a line', HEADER + 'a'.repeat(2 * LIMITS.rowLength), ':2: the line is longer than'],
    ['too long a quote', `${HEADER}a,0,1,"${'row\n'.repeat(LIMITS.rowLength / 2)}`, ':2: a quote is still open'],
    ['too long a title', 'title\n'.repeat(LIMITS.linesAboveHeader + 1) + CLEAN, ': not a trace: found no header'],
    ['too many streams', HEADER + streams, ':4097: more than 4,096 streams'],
  ])('gets one line for %s', async (_, content, problem) => {
    const error = await read(content).catch((thrown) => thrown);
    expect(error.code).toBe('ERR_BAD_TRACE');
    expect(error.message).toContain(file + problem);
    expect(error.message).not.toContain('\n');
  });

  it('says so when the path is missing or a folder', async () => {
    await expect(readTrace(join(folder, 'nothing'))).rejects.toThrow('nothing: no such file');
    await expect(readTrace(folder)).rejects.toThrow('is a folder');
  });
});
