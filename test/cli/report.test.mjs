import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { chromium } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { runCli } from '../support/programs.js';

const MiB = 2 ** 20;
const CHROMIUM = (process.env.PATH ?? '')
  .split(delimiter)
  .flatMap((directory) => ['chromium', 'chromium-browser', 'google-chrome'].map((name) => join(directory, name)))
  .find((file) => existsSync(file));

const folder = mkdtempSync(join(tmpdir(), 'report-'));
afterAll(() => rmSync(folder, { recursive: true }));

function traceOf(name, rows) {
  writeFileSync(join(folder, name), ['op,id,bytes,label', ...rows, ''].join('\n'));
  return name;
}

const cli = (...args) => runCli(args, { cwd: folder });

function report(file, ...flags) {
  const output = join(folder, `${file}.html`);
  const { status, stdout, stderr } = cli('report', file, '-o', output, ...flags);
  expect(status, stderr).toBe(0);
  const html = readFileSync(output, 'utf8');
  return { output, stdout, html, ...JSON.parse(/id="report">(.*?)<\/script>/s.exec(html)[1]) };
}

const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);

// On segments, the small buffer pins the freed 100 MiB, and the last request finds no room in 160 MiB.
const STRANDING = traceOf('stranding.csv', [
  `a,0,${100 * MiB},batch`,
  'f,0,,',
  `a,1,${30 * MiB},weights`,
  `a,2,${120 * MiB},batch`,
  'f,2,,',
]);

describe('the command', () => {
  it('compares the two modes, and maps one at its peak and the other at its failure', () => {
    const { outcomes, stdout, sizes } = report(STRANDING, '--capacity', '160MiB');
    const [a, b] = outcomes;
    expect(stdout).toMatch(/^A +virtual memory +completed.*\nB +segments +out of memory at line 5\n/);
    expect(a).toMatchObject({ failure: null, limit: 160 * MiB, peakLiveBytes: 150 * MiB, moment: { event: 4 } });
    expect(a.timeline.live.map((bytes) => bytes / MiB)).toEqual([0, 100, 0, 30, 150, 30]);
    expect(a.moment.holders).toEqual([
      { label: 'batch', buffers: 1, bytes: 120 * MiB },
      { label: 'weights', buffers: 1, bytes: 30 * MiB },
    ]);
    expect(b.moment).toMatchObject({ line: 5, unmetBytes: 120 * MiB, largestFreeBytes: 70 * MiB });
    expect(b.moment.spans).toMatchObject([
      { offset: 0, liveBytes: 30 * MiB, label: 'weights' },
      { offset: 30 * MiB, bytes: 70 * MiB, liveBytes: 0 },
    ]);
    expect(sizes.map(({ upTo, requests }) => [upTo / MiB, requests]).join(' ')).toBe('32,1 64,0 128,2');
  });

  it('applies --versus on top of the first setting', () => {
    const first = ['--capacity', '160MiB', '--virtual-memory', 'false'];
    const [a, b] = report(STRANDING, ...first, '--versus', 'split-threshold=64MiB,max-cached=1GiB').outcomes;
    expect(a.failure.requestedBytes).toBe(120 * MiB);
    expect(b).toMatchObject({ virtualMemory: false, limit: 160 * MiB, failure: null });
    expect(b).toMatchObject({ splitThreshold: 64 * MiB, maxCached: 1024 * MiB });
  });

  it('keeps one-event spikes and every byte when it shrinks a long trace', () => {
    const rows = Array.from({ length: 30_000 }, (_, id) => `a,${id},512,l${id}`);
    rows.splice(29_002, 0, `x,,${900 * MiB},`);
    rows.splice(10_003, 0, `a,spike,${500 * MiB},`, 'f,spike,,');
    const { outcomes, html } = report(traceOf('long.csv', rows));
    const replayed = JSON.parse(cli('replay', 'long.csv', '--backend', 'host', '--json').stdout);
    const [{ timeline, moment, peakReservedBytes }] = outcomes;
    expect(timeline.live.filter((bytes) => bytes > 400 * MiB)).toEqual([
      500 * MiB + 10_003 * 512,
      900 * MiB + 29_002 * 512,
    ]);
    expect(peakReservedBytes).toBe(replayed.peakReservedBytes);
    expect(moment.unmetBytes).toBe(900 * MiB);
    expect(sum(moment.spans, 'liveBytes')).toBe(29_002 * 512);
    expect(sum(moment.holders, 'buffers') + moment.otherHolders.buffers).toBe(29_002);
    expect(html.length).toBeLessThan(500_000);
  });

  it.each([
    [['--versus', 'segments'], 2, /FLAG=VALUE/],
    [['--versus', 'backend=cuda'], 2, /one of capacity, .*received "backend"/],
    [['--versus', 'split-threshold=256'], 2, /in --versus: .*at least 2 MiB/],
    [['-o', `./${STRANDING}`], 2, /would overwrite the trace/],
    [['-o', 'missing/report.html'], 1, /missing\/report\.html/],
  ])('refuses %j in one line', (flags, status, message) => {
    const result = cli('report', STRANDING, ...flags);
    expect(result.status).toBe(status);
    expect(result.stderr.trimEnd().split('\n')).toEqual([expect.stringMatching(message)]);
  });
});

describe.skipIf(!CHROMIUM && !process.env.CI)('the page, in Chromium (skipped if none is on the PATH)', () => {
  let browser;
  beforeAll(async () => {
    expect(CHROMIUM, 'Chromium on the PATH').toBeDefined();
    browser = await chromium.launch({ executablePath: CHROMIUM, args: ['--disable-gpu', '--disable-quic'] });
  }, 60_000);
  afterAll(() => browser?.close());

  /** `problems` gathers all console output, uncaught errors and requests for anything but the page. */
  async function open(file) {
    const page = await browser.newPage({ offline: true });
    const url = pathToFileURL(file).href;
    const problems = [];
    page.on('console', (message) => problems.push(message.text()));
    page.on('pageerror', (error) => problems.push(error.message));
    page.on('request', (request) => request.url() === url || problems.push(request.url()));
    await page.goto(url);
    await page.evaluate(async () => {
      for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
    });
    return { page, problems };
  }

  /** For each canvas, whether it has a pixel of this colour. */
  const painted = (page, selector, hex) =>
    page.$$eval(
      selector,
      (canvases, colour) =>
        canvases.map((canvas) => {
          const { data } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
          const view = new DataView(data.buffer);
          return data.some((_, at) => at % 4 === 0 && view.getUint32(at) === colour);
        }),
      Number.parseInt(`${hex}ff`, 16),
    );

  it('draws every chart offline, and says where it ran and what failed', async () => {
    const { output, html } = report(STRANDING, '--capacity', '160MiB');
    const { page, problems } = await open(output);
    expect(await page.innerText('header')).toContain('host backend');
    expect(await page.locator('.result').allInnerTexts()).toEqual([
      'Completed',
      'Out of memory at line 5, asking for 120 MiB',
    ]);
    expect(await painted(page, 'section:first-of-type canvas', '9dbfe6')).toEqual([true, true]);
    expect(await painted(page, 'section:last-of-type canvas', '3b78c3')).toEqual([true, true]);
    expect(await painted(page, '.map canvas', 'c62f35')).toEqual([false, true]);
    await page
      .locator('.map canvas')
      .last()
      .hover({ position: { x: 20, y: 5 } });
    expect(await page.locator('.readout').last().innerText()).toBe('30 MiB live, at segment 1 + 0 B: weights');
    expect(html).toMatch(/uPlot[\s\S]*Permission is hereby granted/);
    expect(problems).toEqual([]);
  });

  it('draws the recorded run by pool, with its sleeps, above the replays', async () => {
    const recording = readFileSync(new URL('../fixtures/traces/trace-v4.csv', import.meta.url), 'utf8');
    writeFileSync(join(folder, 'run.csv'), recording.replaceAll('vad', '<b id=in>vad'));
    const { page, problems } = await open(report('run.csv').output);
    const recorded = page.locator('section').first();
    expect(await recorded.locator('h3').allInnerTexts()).toEqual([
      'All pools',
      'Allocator 1: <b id=in>vad',
      'The default pool',
    ]);
    expect(await recorded.locator('.moment').nth(1).innerText()).toBe(
      'At most 6 MiB reserved in 2.1 s, 1 sleep, 1 wake.',
    );
    expect(await painted(page, 'section:first-of-type canvas', 'e4e0f2')).toEqual([false, true, false]);
    expect([await page.locator('#in').count(), problems]).toEqual([0, []]);
  });

  it('shows markup in labels, paths and warnings as text', async () => {
    const labels = ['</script><b id="in">x</b>', '<img id=in src=none.png>', '<!--<script>', '$& &amp; __proto__'];
    const rows = labels.map((label, id) => `a,${id},${(8 - id) * 4 * MiB},"${label.replaceAll('"', '""')}"`);
    const file = traceOf('<i id=in>&amp;.csv', ['f,unknown,,', ...rows, `a,big,${900 * MiB},`]);
    const { page, problems } = await open(report(file, '--capacity', '200MiB').output);
    expect(await page.locator('.holders').first().locator('.label').allTextContents()).toEqual(labels);
    expect(await page.title()).toBe(`Memory report: ${file}`);
    expect(await page.innerText('h1')).toBe(`Memory report: ${file}`);
    expect(await page.innerText('.warning')).toContain(file);
    expect(await page.textContent('pre')).toContain(labels[0]);
    await page.hover('.map canvas', { position: { x: 20, y: 5 } });
    expect(await page.innerText('.readout')).toContain(labels[0]);
    expect(await page.locator('#in').count()).toBe(0);
    expect(problems).toEqual([]);
  });

  it('copes with a trace whose only request fails', async () => {
    const { page, problems } = await open(report(traceOf('one.csv', [`a,0,${9 * MiB},`]), '--capacity', '4MiB').output);
    expect(await page.innerText('main')).toContain('The pool holds no memory');
    expect(await page.innerText('main')).not.toMatch(/NaN|undefined|Infinity/);
    expect(problems).toEqual([]);
  });
});
