// What the driver's own calls cost, for `bench` to set beside the allocator's.

import { formatSize } from '../common/size.js';
import type { BackendInUse } from './backend.js';
import { formatTime } from './format.js';
import type { RawDriver } from './raw-driver.js';
import { formatTable } from './table.js';
import { fastestBatch, HOT_LOOP_BYTES } from './timing.js';

const HANDLE_SIZES = [2, 16, 128, 1024].map((mebibytes) => mebibytes * 2 ** 20);
const HANDLE_BUDGET_MS = 100;
const LEAST_CYCLES = 3;
const CALLS = [
  'cuMemAddressReserve',
  'cuMemCreate',
  'cuMemMap',
  'cuMemSetAccess',
  'cuMemUnmap',
  'cuMemRelease',
  'cuMemAddressFree',
] as const;

type CallTimes = Record<(typeof CALLS)[number], number>;

export interface Baselines {
  /** The driver's own allocators, timed at the hot loop's size. The time is null if the device has no pools. */
  allocators: { name: 'cuMemAlloc' | 'cuMemAllocAsync'; nsPerPair: number | null }[];
  /** One entry for each handle size that the device can serve. */
  virtualMemoryCalls: { handleBytes: number; ns: CallTimes }[];
}

export function measureBaselines(driver: RawDriver, virtualMemory: boolean): Baselines {
  // A handle may use only half of the free memory, since another process may take memory meanwhile.
  const fits = (bytes: number): boolean => bytes % driver.granularity() === 0 && bytes <= driver.freeBytes() / 2;
  return {
    allocators: [
      { name: 'cuMemAlloc', nsPerPair: timeRaw(driver) },
      { name: 'cuMemAllocAsync', nsPerPair: timeDriverPool(driver) },
    ],
    virtualMemoryCalls: (virtualMemory ? HANDLE_SIZES.filter(fits) : []).map((handleBytes) => ({
      handleBytes,
      ns: medianCycle(driver, handleBytes),
    })),
  };
}

function timeRaw(driver: RawDriver): number {
  return fastestBatch((pairs) => {
    const start = performance.now();
    for (let i = 0; i < pairs; i++) driver.rawFree(driver.rawAlloc(HOT_LOOP_BYTES));
    return performance.now() - start;
  });
}

function timeDriverPool(driver: RawDriver): number | null {
  if (driver.timeDriverPool(HOT_LOOP_BYTES, 1) === null) return null;
  return fastestBatch((pairs) => ((driver.timeDriverPool(HOT_LOOP_BYTES, pairs) as number) * pairs) / 1e6);
}

function medianCycle(driver: RawDriver, bytes: number): CallTimes {
  const deadline = performance.now() + HANDLE_BUDGET_MS;
  const cycles: CallTimes[] = [];
  while (cycles.length < LEAST_CYCLES || performance.now() < deadline) cycles.push(timeCycle(driver, bytes));
  const median = (values: number[]): number => values.sort((a, b) => a - b)[values.length >> 1];
  return Object.fromEntries(CALLS.map((call) => [call, median(cycles.map((cycle) => cycle[call]))])) as CallTimes;
}

function timeCycle(driver: RawDriver, bytes: number): CallTimes {
  const ns = {} as CallTimes;
  const timed = <T>(name: keyof CallTimes, call: () => T): T => {
    const start = performance.now();
    const result = call();
    ns[name] = Math.round((performance.now() - start) * 1e6);
    return result;
  };
  const address = timed('cuMemAddressReserve', () => driver.reserve(bytes));
  const handle = timed('cuMemCreate', () => driver.create(bytes));
  timed('cuMemMap', () => driver.map(address, bytes, handle));
  timed('cuMemSetAccess', () => driver.setAccess(address, bytes));
  timed('cuMemUnmap', () => driver.unmap(address, bytes));
  timed('cuMemRelease', () => driver.release(handle));
  timed('cuMemAddressFree', () => driver.freeRange(address, bytes));
  return ns;
}

export function formatBaselines({ allocators, virtualMemoryCalls }: Baselines, backend: BackendInUse): string[] {
  const where = backend.simulated ? 'the simulated driver' : backend.deviceName;
  const pairs = allocators.map(({ name, nsPerPair }) => [
    `  ${name}`,
    nsPerPair === null ? 'unsupported' : formatTime(nsPerPair),
  ]);
  const sections = [
    `baselines: one buffer of ${formatSize(HOT_LOOP_BYTES)} without the allocator, on ${where}\n` +
      formatTable([['  call', 'per pair'], ...pairs], 1),
  ];
  if (virtualMemoryCalls.length === 0) return sections;
  const rows = [
    ['  call', ...virtualMemoryCalls.map(({ handleBytes }) => formatSize(handleBytes))],
    ...CALLS.map((call) => [`  ${call}`, ...virtualMemoryCalls.map(({ ns }) => formatTime(ns[call]))]),
  ];
  return [...sections, `virtual memory: the median call by handle size, on ${where}\n${formatTable(rows, 1)}`];
}
