// Asks the driver about what its documentation leaves open. Each probe has a process to itself, so none cleans up.
const { spawnSync } = require('node:child_process');
const { dirname, join } = require('node:path');
const ca = require('cuda-allocator');

const dist = dirname(require.resolve('cuda-allocator'));
const { Payloads } = require(join(dist, 'cli/doctor/payloads.js'));

/**
 * @typedef {import('../../dist/cli/raw-driver.js').RawDriver} RawDriver
 * @typedef {{ holds: boolean, detail: string }} Finding
 * @typedef {{ statement: string, reliedOn: boolean, run: (driver: RawDriver) => Finding }} Probe
 */

const MiB = 2 ** 20;
/** The least that a context with PyTorch's kernels has been reported to take. */
const LOADED_CONTEXT_BYTES = 567 * MiB;

/** @type {(driver: RawDriver, handle: bigint, byteLength: number) => { address: number, byteLength: number }} */
function mapAnew(driver, handle, byteLength) {
  const address = driver.reserve(byteLength);
  driver.map(address, byteLength, handle);
  driver.setAccess(address, byteLength);
  return { address, byteLength };
}

/** @type {(driver: RawDriver, calls: (other: bigint) => void) => Finding} */
function besideCapture(driver, calls) {
  const [capturing, other] = [driver.createStream(), driver.createStream()];
  driver.beginCapture(capturing);
  calls(other);
  driver.endCapture(capturing);
  return { holds: true, detail: 'every call succeeded, and so did the capture' };
}

/** @type {Record<string, Probe>} */
const probes = {
  ptx: {
    statement: 'The embedded PTX (version 7.2, sm_50) loads, and its three kernels run',
    reliedOn: true,
    run(driver) {
      const payloads = new Payloads(driver, 0);
      const memory = { address: driver.rawAlloc(MiB), byteLength: MiB };
      payloads.write(memory);
      driver.rawWrite(memory.address, new Uint8Array(4).fill(0xff));
      payloads.check(memory);
      const wrong = payloads.takeWrongWords();
      driver.busyWait(0n, 20);
      const ms = driver.takeBusyMilliseconds();
      return {
        holds: wrong === 1 && ms > 15,
        detail: `${wrong} of 1 wrong words found; a 20 ms kernel took ${ms.toFixed(1)} ms`,
      };
    },
  },
  'second-address': {
    statement: 'A handle can be mapped at a second address while work on the first is queued',
    reliedOn: true,
    run(driver) {
      const payloads = new Payloads(driver, 0);
      const stream = new ca.Stream();
      const bytes = 8 * driver.granularity();
      const handle = driver.create(bytes);
      const first = mapAnew(driver, handle, bytes);
      payloads.write(first); // loading a kernel may wait for the device, so do that first
      payloads.verify([first]);
      driver.busyWait(stream.handle, 200);
      payloads.write(first, stream);
      const second = mapAnew(driver, handle, bytes);
      const waited = driver.streamIdle(stream.handle);
      payloads.check(second, stream, first);
      driver.synchronize();
      driver.unmap(first.address, bytes);
      payloads.check(second, stream, first);
      const wrong = payloads.takeWrongWords();
      const when = waited ? 'only after' : 'before';
      return { holds: wrong === 0, detail: `${wrong} wrong words; mapping returned ${when} the queued work ended` };
    },
  },
  'events-beside-capture': {
    statement:
      "In relaxed mode, cuStreamQuery, cuEventRecord and cuEventQuery leave another stream's global capture intact",
    reliedOn: true,
    run: (driver) =>
      besideCapture(driver, (other) => {
        driver.streamIdle(other);
        driver.recordAndQuery(other);
      }),
  },
  'segments-beside-capture': {
    statement: 'In relaxed mode, cuMemGetInfo, cuMemAlloc and cuMemFree leave a global capture intact',
    reliedOn: true,
    run: (driver) =>
      besideCapture(driver, () => {
        driver.freeBytes();
        driver.rawFree(driver.rawAlloc(2 * MiB));
      }),
  },
  'handles-beside-capture': {
    statement: 'In relaxed mode, the virtual-memory calls leave a global capture intact',
    reliedOn: true,
    run: (driver) =>
      besideCapture(driver, () => {
        const bytes = driver.granularity();
        const handle = driver.create(bytes);
        const { address } = mapAnew(driver, handle, bytes);
        driver.unmap(address, bytes);
        driver.release(handle);
        driver.freeRange(address, bytes);
      }),
  },
  'stream-handle': {
    statement:
      "A stream's handle points into the process's memory, which is how Stream.from() tells it from a stray number",
    reliedOn: true,
    run: (driver) => ({
      holds: true,
      detail: `0x${ca.Stream.from(driver.createStream()).handle.toString(16)} was accepted`,
    }),
  },
  rounding: {
    statement: 'cuMemAlloc rounds a large request up to a multiple of 2 MiB, and no further',
    reliedOn: true,
    run(driver) {
      const count = 32;
      const costOf = (/** @type {number} */ bytes) => {
        const before = driver.freeBytes();
        for (let i = 0; i < count; i++) driver.rawAlloc(bytes);
        return (before - driver.freeBytes()) / count / MiB;
      };
      const costs = [costOf(4 * MiB + 512), costOf(6 * MiB)];
      const [odd, even] = costs.map((cost) => cost.toFixed(2));
      return {
        holds: costs.every((cost) => Math.abs(cost - 6) < 0.25),
        detail: `4 MiB + 512 B took ${odd} MiB of free memory, and 6 MiB took ${even} MiB`,
      };
    },
  },
  'child-process': {
    statement: 'A child process can use CUDA after its parent has',
    reliedOn: true,
    run(driver) {
      driver.rawAlloc(MiB);
      const script = `require(${JSON.stringify(dist)}).alloc(4).write(new Uint8Array(4))`;
      const env = { ...process.env, CUDA_ALLOCATOR_BACKEND: 'cuda' };
      const { status, stderr } = spawnSync(process.execPath, ['-e', script], {
        env,
        encoding: 'utf8',
        timeout: 10_000,
      });
      return { holds: status === 0, detail: status === 0 ? 'the child allocated and wrote' : stderr.trim() };
    },
  },
  'context-cost': {
    statement: "A bare context takes less memory than one with PyTorch's kernels (567 MiB or more)",
    reliedOn: false,
    run(driver) {
      const free = driver.freeBytes();
      const [{ totalBytes, processBytes }] = ca.devices();
      const bytes = processBytes ?? totalBytes - free;
      const whose = processBytes === null ? 'all processes use' : 'this process uses';
      return { holds: bytes < LOADED_CONTEXT_BYTES, detail: `${whose} ${(bytes / MiB).toFixed(0)} MiB` };
    },
  },
  'prefix-map': {
    statement: 'cuMemMap refuses to map only the start of a handle',
    reliedOn: false,
    run(driver) {
      const page = driver.granularity();
      const [address, handle] = [driver.reserve(2 * page), driver.create(2 * page)];
      try {
        driver.map(address, page, handle);
        return { holds: false, detail: 'it was mapped' };
      } catch (error) {
        return { holds: true, detail: error.message };
      }
    },
  },
};

module.exports = { probes };
