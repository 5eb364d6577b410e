// Reads traces with the package's own reader, and writes them in the flat form that every peer replays.
const { readdirSync, statSync, writeFileSync } = require('node:fs');
const { basename, join } = require('node:path');
const { readTrace } = require('../../dist/cli/trace/read.js');
const { ALLOC, eventAt, FREE } = require('../../dist/cli/trace/trace.js');

/** As Op in test/peers/measure.cpp. */
const Op = { alloc: 0, free: 1, endOfIteration: 2, endOfTrace: 3 };
const EVENT_BYTES = 16;

/**
 * @param {string[]} paths files, or folders of them
 * @returns {string[]}
 */
function findTraces(paths) {
  const within = (/** @type {string} */ folder) =>
    readdirSync(folder)
      .filter((name) => /\.(csv|pickle|json)(\.gz)?$/.test(name))
      .sort()
      .map((name) => join(folder, name));
  return paths.flatMap((path) => (statSync(path).isDirectory() ? within(path) : [path]));
}

/**
 * Everything goes on one stream, and empty requests are left out, as the peers treat them differently.
 * @param {string} file
 * @param {string} folder
 * @param {number} [scale] multiplies every size
 * @returns {Promise<{ name: string, path: string }>}
 */
async function flatten(file, folder, scale = 1) {
  const trace = await readTrace(file);
  const flat = Buffer.alloc((2 * trace.events + trace.marks.length + trace.slots + 1) * EVENT_BYTES);
  let length = 0;
  /** @type {(op: number, slot?: number, bytes?: number) => void} */
  const put = (op, slot = 0, bytes = 0) => {
    flat.writeBigUInt64LE(BigInt(Math.ceil(bytes * scale)), length);
    flat.writeUInt32LE(slot, length + 8);
    length = flat.writeUInt32LE(op, length + 12);
  };
  /** @type {Map<number, number>} */
  const live = new Map();
  const marks = new Set(trace.marks);
  for (let event = 0; event < trace.events; event++) {
    const { op, bytes, slot: ownSlot } = eventAt(trace, event);
    const slot = op === ALLOC || op === FREE ? ownSlot : trace.slots;
    if (bytes > 0 && op !== FREE) put(Op.alloc, slot, bytes);
    if (bytes > 0 && op !== ALLOC) put(Op.free, slot, bytes);
    if (bytes > 0 && op === ALLOC) live.set(slot, bytes);
    else live.delete(slot);
    if (marks.has(event + 1)) put(Op.endOfIteration);
  }
  put(Op.endOfTrace);
  for (const [slot, bytes] of live) put(Op.free, slot, bytes);
  const name = basename(file).replace(/\.(csv|pickle|json)(\.gz)?$/, '');
  const path = join(folder, `${name}.events`);
  writeFileSync(path, flat.subarray(0, length));
  return { name, path };
}

module.exports = { EVENT_BYTES, Op, findTraces, flatten };
