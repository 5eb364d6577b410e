// Where NVIDIA's documentation leaves a choice, does the driver do as test/sim/README.md says the simulated one does?
const { execFileSync } = require('node:child_process');
const { join } = require('node:path');
const { cu, make, recordEvent, relax, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS: LAZY } = require('../driver.js');
const { mapAnew, MiB } = require('./rig.js');

/**
 * @typedef {import('./rig.js').Rig} Rig
 * @typedef {import('./rig.js').Probe} Probe
 */

const PAGE = 2 * MiB;

/** A probe of the codes that some calls return. @type {(calls: string, assumed: number[], run: (rig: Rig) => number[]) => Probe} */
const returns = (calls, assumed, run) => ({
  question: `Does ${calls} return ${assumed.join(', ')}?`,
  informs: true,
  run(rig) {
    const codes = run(rig).join(', ');
    return { holds: codes === assumed.join(', '), detail: codes };
  },
});

/**
 * A probe of a call that is assumed to ruin a global capture.
 * @param {string} call
 * @param {number} assumed
 * @param {(rig: Rig & { stream: bigint, memory: number, earlier: bigint }) => number} run
 * @returns {Probe}
 */
const ruins = (call, assumed, run) =>
  returns(`${call} during a capture, and then cuStreamEndCapture,`, [assumed, 901], (rig) => {
    const { driver } = rig;
    const prepared = {
      stream: driver.createStream(),
      memory: driver.rawAlloc(PAGE),
      earlier: recordEvent(driver.createStream()),
    };
    driver.beginCapture(prepared.stream);
    return [run({ ...rig, ...prepared }), cu.cuStreamEndCapture(prepared.stream, [null])];
  });

/** @type {(address: number) => { reserved: Uint8Array }} */
const exported = (address) => make('cuIpcGetMemHandle', address);

/** @type {(handle: { reserved: Uint8Array }, flags?: number) => { codes: number[], sameAddress: boolean }} */
function openElsewhere({ reserved }, flags = LAZY) {
  const args = [join(__dirname, 'open-handle.js'), Buffer.from(reserved).toString('hex'), String(flags)];
  return JSON.parse(execFileSync(process.execPath, args, { encoding: 'utf8' }));
}

/** @type {Record<string, Probe>} */
module.exports = {
  'peer-copy-in-capture': ruins('cuMemcpyPeerAsync within one GPU', 900, ({ memory, context, stream }) =>
    cu.cuMemcpyPeerAsync(memory + MiB, context, memory, context, MiB, stream),
  ),
  'alloc-in-capture': ruins('cuMemAlloc in global mode', 900, () => cu.cuMemAlloc_v2([0], PAGE)),
  'query-in-capture': ruins("an earlier event's query in global mode", 900, ({ earlier }) => cu.cuEventQuery(earlier)),
  'own-stream-in-capture': ruins("the stream's own query in relaxed mode", 900, ({ stream }) => {
    relax();
    return cu.cuStreamQuery(stream);
  }),
  'own-context-in-capture': ruins('cuStreamGetCtx on the stream in relaxed mode', 900, ({ stream }) => {
    relax();
    return cu.cuStreamGetCtx(stream, [null]);
  }),
  'own-id-in-capture': ruins('cuStreamGetId on the stream in relaxed mode', 900, ({ stream }) => {
    relax();
    return cu.cuStreamGetId(stream, [0]);
  }),
  'own-event-in-capture': ruins("a captured event's query in relaxed mode", 907, ({ stream }) => {
    relax();
    return cu.cuEventQuery(recordEvent(stream));
  }),
  'device-wait-in-capture': ruins('cuCtxSynchronize in relaxed mode', 900, () => {
    relax();
    return cu.cuCtxSynchronize();
  }),
  'export-inside': returns('cuIpcGetMemHandle inside a segment', [1], ({ driver }) => [
    cu.cuIpcGetMemHandle({}, driver.rawAlloc(2 * PAGE) + PAGE),
  ]),
  'export-handle': returns('cuIpcGetMemHandle on virtual memory', [1], ({ driver }) => [
    cu.cuIpcGetMemHandle({}, mapAnew(driver, driver.create(PAGE), PAGE).address),
  ]),
  'open-own': returns("cuIpcOpenMemHandle of the process's own memory", [201], ({ driver }) => [
    cu.cuIpcOpenMemHandle_v2([0], exported(driver.rawAlloc(PAGE)), LAZY),
  ]),
  'open-without-flag': returns('cuIpcOpenMemHandle without the lazy peer access flag', [1], ({ driver }) => [
    openElsewhere(exported(driver.rawAlloc(PAGE)), 0).codes[0],
  ]),
  'open-freed': returns('cuIpcOpenMemHandle of memory that has been freed', [400], ({ driver }) => {
    const address = driver.rawAlloc(PAGE);
    const handle = exported(address);
    driver.rawFree(address);
    return [openElsewhere(handle).codes[0]];
  }),
  'open-twice': {
    question: 'Does a process that opens the same memory twice get the same address?',
    informs: true,
    run({ driver }) {
      const { codes, sameAddress } = openElsewhere(exported(driver.rawAlloc(PAGE)));
      return { holds: sameAddress && codes.every((code) => code === 0), detail: `it returned ${codes.join(', ')}` };
    },
  },
  'prefix-map': {
    question: 'Does cuMemMap refuse to map only the start of a handle?',
    informs: true,
    needsRealDriver: true, // the simulated one aborts
    run({ driver }) {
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
