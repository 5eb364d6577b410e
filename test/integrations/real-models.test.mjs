// Pretrained models on the CPU provider, and how their memory is reported.
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterEach, beforeEach, describe, expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, fresh } = require('../support/harness.js');
const { REAL_MODELS, runShapes } = require('../support/real-models.js');
const ort = require('onnxruntime-node');
const { registerMetrics } = require('cuda-allocator/metrics');
const { attach } = require('cuda-allocator/onnxruntime');
const { readTrace } = require('../../dist/cli/trace/read.js');
const { defaultLabel } = require('../../dist/onnxruntime/label.js');

const { 'OCR detector': detector, 'OCR recogniser': recogniser, 'Voice detection': voice } = REAL_MODELS;
const sessions = [];
async function load({ file }, options) {
  sessions.push(await ort.InferenceSession.create(file, { ...options, logSeverityLevel: 4 }));
  return sessions.at(-1);
}
beforeEach(() => fresh({}, { backend: 'host' }));
afterEach(() => Promise.all(sessions.splice(0).map((session) => session.release())));

test('three models in pools that sleep, run at once, give the bytes that they give without us', async () => {
  const bytesOf = async (model, options) => {
    const runs = await runShapes(ort, await load(model, options), model, model.shapes.slice(0, 2));
    return runs.map((outputs) => Object.values(outputs).map(({ data }) => Buffer.from(data.buffer).toString('base64')));
  };
  const models = Object.values(REAL_MODELS);
  const pools = models.map(() => new ca.Allocator({ sleepAfter: 0 }));
  const ours = await Promise.all(models.map((model, at) => bytesOf(model, attach(ort, { allocator: pools[at] }))));
  for (const [at, model] of models.entries()) expect(ours[at]).toEqual(await bytesOf(model, {}));
  for (const pool of pools) expect(pool.stats().allocs).toBeGreaterThan(100);
});

test('the advice at a limit says that it is a lower bound, and the way to the whole need works', async () => {
  const attempt = async (limit) => {
    const allocator = new ca.Allocator({ limit });
    const session = await load(detector, attach(ort, { allocator, label: 'ocr' }));
    return runShapes(ort, session, detector, detector.shapes.slice(0, 1)).then(
      () => allocator.stats(),
      (error) => error,
    );
  };
  const error = await attempt('8MiB');
  expect(error).toBeInstanceOf(ca.OutOfMemoryError);
  expect(error.advice).toMatch(/lower bound.*generous limit.*allocator\.stats\(\)\.peakReservedBytes/);
  expect(error.holders.map(({ name }) => name)).toContain('ocr scratch');
  expect(error.message).toMatch(/ocr scratch/);
  const { peakReservedBytes } = await attempt('1GiB');
  expect(await attempt(peakReservedBytes)).toMatchObject({ ooms: 0 });
});

describe('who holds the memory', () => {
  async function loadAndRun(own) {
    const session = await load(voice, { ...attach(ort, own), preferredOutputLocation: { stateN: 'gpu-buffer' } });
    return (await runShapes(ort, session, voice, [[4]]))[0];
  }

  test.each([
    ['/models/whisper/onnx/encoder_model.onnx', 'whisper'],
    ['/models/resnet/model.onnx', 'resnet'],
    ['/models/vad.v5.onnx', 'vad.v5'],
    ['/model.onnx', 'model'],
    [new Uint8Array(), 'unnamed model'],
  ])('%s is called %s', (model, label) => {
    expect(defaultLabel(model)).toBe(label);
  });

  test('a label must be text', () => {
    for (const label of [1, '', null]) expect(() => attach(ort, { label })).toThrow(TypeError);
  });

  test('shows in the summary, in snapshots and in the metrics, for default and private pools', async () => {
    const allocator = new ca.Allocator({ sleepAfter: Infinity });
    await load(recogniser, attach(ort));
    const outputs = [await loadAndRun({ label: 'my vad' }), await loadAndRun({ allocator })];
    await allocator.sleep();
    expect(ca.summary()).toMatch(
      /Biggest holders:\n.*ch_PP-OCRv4_rec_infer weights.*\n.*my vad weights.*\n +4 KiB +my vad outputs \(1 buffer\)/,
    );
    expect(ca.summary()).toMatch(/Models in Allocators:\n.*silero_vad weights, asleep.*\n.*silero_vad outputs, asleep/);

    const live = ca
      .snapshot()
      .segments.flatMap(({ blocks }) => blocks.filter(({ state }) => state === 'active_allocated'));
    expect(new Set(live.map(({ frames }) => frames[0]?.name))).toEqual(
      new Set(['ch_PP-OCRv4_rec_infer weights', 'my vad weights', 'my vad outputs']),
    );

    const { MeterProvider, MetricReader } = require('@opentelemetry/sdk-metrics');
    const reader = new (class extends MetricReader {})();
    registerMetrics(new MeterProvider({ readers: [reader] }).getMeter('test'));
    const { metrics } = (await reader.collect()).resourceMetrics.scopeMetrics[0];
    const points = metrics.find(({ descriptor }) => descriptor.name === 'cuda_allocator.memory.model').dataPoints;
    expect(points).toContainEqual(
      expect.objectContaining({
        value: 4096,
        attributes: expect.objectContaining({ model: 'my vad', part: 'outputs' }),
      }),
    );
    expect(points.reduce((sum, { value }) => sum + value, 0)).toBe(ca.stats().requestedBytes);
    for (const { stateN } of outputs) stateN.dispose();
  });

  test('shows in a recording, with what each pool held and when it slept', async ({ onTestFinished }) => {
    const folder = mkdtempSync(join(tmpdir(), 'recorded-'));
    onTestFinished(() => rmSync(folder, { recursive: true }));
    const [early, late] = [0, 1].map(() => new ca.Allocator({ sleepAfter: Infinity }));
    const held = [await loadAndRun({ allocator: early, label: 'early' })];
    const recording = ca.record(join(folder, 'trace.csv'));
    held.push(await loadAndRun({ allocator: late, label: 'late' }));
    for (let round = 0; round < 3; round++) await late.sleep().then(() => late.wake());
    recording.stop();

    const { labels, recorded, warnings } = await readTrace(join(folder, 'trace.csv'));
    expect(labels.filter(Boolean).sort()).toEqual([
      'early outputs',
      'early weights',
      'late outputs',
      'late scratch',
      'late weights',
    ]);
    expect(recorded.map(({ name, sleeps, wakes }) => [name.replace(/\d+/, 'N'), sleeps, wakes])).toEqual([
      ['All pools', 3, 3],
      ['Allocator N: early', 0, 0],
      ['Allocator N: late', 3, 3],
    ]);
    const { reserved, live } = recorded[2];
    expect(reserved.filter((bytes, at) => bytes === 0 && reserved[at - 1] > 0)).toHaveLength(3);
    expect([Math.max(...reserved), reserved.at(-1), live.at(-1)]).toEqual(
      ['peakReservedBytes', 'reservedBytes', 'requestedBytes'].map((name) => late.stats()[name]),
    );
    expect(warnings).toEqual([expect.stringContaining('took turns to sleep')]);
    expect(
      readFileSync(join(folder, 'trace.csv'), 'utf8')
        .match(/^[sw],/gm)
        .join(''),
    ).toBe('s,w,'.repeat(3));
    for (const { stateN } of held) stateN.dispose();
  });
});
