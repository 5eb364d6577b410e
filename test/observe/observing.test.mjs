import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { createRequire } from 'node:module';
import { PrometheusExporter, PrometheusSerializer } from '@opentelemetry/exporter-prometheus';
import { MeterProvider } from '@opentelemetry/sdk-metrics';
import { beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { ca, fresh, GiB, MiB, thrownBy } from '../support/harness.js';

const { registerMetrics } = createRequire(import.meta.url)('cuda-allocator/metrics');

beforeEach(() => fresh({ capacity: GiB }));

describe('finding leaks', () => {
  test('the biggest holders show by label in liveBuffers, the summary and the error', () => {
    const held = [
      ca.alloc('100MiB', { label: 'cache' }),
      ca.alloc('100MiB', { label: 'cache' }),
      ca.alloc('150MiB', { label: 'weights' }),
    ];
    held.push(ca.alloc(1));
    expect(ca.liveBuffers().map(({ label }) => label)).toEqual(['weights', 'cache', 'cache', undefined]);
    const holders = /200 MiB {2}cache \(2 buffers\)\n +150 MiB {2}weights/;
    expect(ca.summary()).toMatch(holders);
    expect(thrownBy(() => ca.alloc('900MiB')).message).toMatch(holders);
    for (const buffer of held) buffer.free();
    const next = ca.alloc(1);
    expect(ca.liveBuffers()).toEqual([{ ptr: next.ptr, byteLength: 1, device: 0 }]);
  });

  test('captureStacks traces live and collected buffers to their lines', () => {
    ca.configure({ captureStacks: true });
    const keeps = () => ca.alloc(1);
    const leaks = () => void ca.alloc('64MiB');
    const kept = keeps();
    for (let i = 0; i < 40; i++) leaks();
    expect(ca.liveBuffers().find(({ ptr }) => ptr === kept.ptr).stack).toMatch(
      /^at keeps \(.*observing\.test\.mjs:\d+/,
    );
    expect(ca.summary()).toMatch(/collected, in this thread:\n.*at leaks \(.*observing\.test\.mjs:\d+/);
  });
});

describe('diagnostics channels', () => {
  function listen(name) {
    const messages = [];
    const listener = (message) => messages.push(message);
    ca.emptyCache(); // publishes what earlier tests left unpublished, before this one listens
    subscribe(name, listener);
    onTestFinished(() => unsubscribe(name, listener));
    return messages;
  }

  test('an out-of-memory error is published once', () => {
    const messages = listen('cuda-allocator:out-of-memory');
    const error = thrownBy(() => ca.alloc('2GiB'));
    expect(messages).toEqual([{ error }]);
  });

  test('emptyCache publishes what each pool gave back', () => {
    const messages = listen('cuda-allocator:release');
    ca.alloc('8MiB', { device: 1 }).free();
    ca.allocPinned('4MiB').free();
    expect(ca.emptyCache()).toBe(12 * MiB);
    expect(messages.toSorted((a, b) => a.bytes - b.bytes)).toMatchObject([
      { backend: 'cuda', pinned: true, bytes: 4 * MiB },
      { backend: 'cuda', device: 1, pinned: false, bytes: 8 * MiB },
    ]);
  });

  test.each([{ idleTimeout: 5 }, { maxCached: 0 }])('so does the background, under %o', async (options) => {
    const messages = listen('cuda-allocator:release');
    ca.configure(options);
    ca.alloc('8MiB').free();
    await vi.waitFor(() => expect(messages.reduce((sum, { bytes }) => sum + bytes, 0)).toBe(8 * MiB), 20_000);
  });
});

describe('metrics, through the SDK and its Prometheus exporter', () => {
  function exporter() {
    const reader = new PrometheusExporter({ preventServerStart: true });
    const provider = new MeterProvider({ readers: [reader] });
    onTestFinished(() => provider.shutdown());
    const scrape = async () => new PrometheusSerializer().serialize((await reader.collect()).resourceMetrics);
    return { meter: provider.getMeter('test'), scrape };
  }
  const sample = (text, name, pool) =>
    Number(new RegExp(`^${name}\\{pool="${pool}".*\\} (\\d+)$`, 'm').exec(text)?.[1]);

  test('each scrape has the current figures of the default and pinned pools', async () => {
    const { meter, scrape } = exporter();
    const registration = registerMetrics(meter);
    const buffers = [ca.alloc('3MiB'), ca.allocPinned(10)];
    let text = await scrape();
    expect(text).toMatch(/cuda_allocator_live_buffers\{pool="default",backend="cuda",device="0"/);
    expect(sample(text, 'cuda_allocator_memory_requested', 'default')).toBe(3 * MiB);
    expect(sample(text, 'cuda_allocator_memory_requested', 'pinned')).toBe(10);
    buffers[0].free();
    text = await scrape();
    expect(sample(text, 'cuda_allocator_frees_total', 'default')).toBe(1);
    expect(sample(text, 'cuda_allocator_memory_cached', 'default')).toBe(ca.stats().reservedBytes);
    registration.unregister();
    buffers.push(ca.alloc(1));
    expect(sample(await scrape(), 'cuda_allocator_allocs_total', 'default')).not.toBe(2);
  });

  test('a private pool has its own series, and closing it breaks no scrape', async () => {
    const { meter, scrape } = exporter();
    const allocator = new ca.Allocator();
    registerMetrics(meter, { allocator, name: 'kv' });
    const buffer = allocator.alloc(5);
    expect(sample(await scrape(), 'cuda_allocator_memory_requested', 'kv')).toBe(buffer.byteLength);
    allocator.close();
    await expect(scrape()).resolves.not.toContain('pool="default"');
    expect(() => registerMetrics({})).toThrow(/OpenTelemetry Meter/);
  });
});
