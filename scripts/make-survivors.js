// Writes workloads/survivors, in which small buffers outlive their large neighbours: node scripts/make-survivors.js

const { mkdirSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');
const { gzipSync } = require('node:zlib');

const MiB = 2 ** 20;
const LAYER = [50, 50, 50, 50, 135, 135, 135];

/** @typedef {{ burst?: number, large: number[], survivor: number }} Shape sizes in MiB */

/** @type {Record<string, Shape>} */
const SHAPES = {
  adapters: { large: new Array(40).fill(LAYER).flat(), survivor: 2.5 },
  'burst-2mib': { burst: 52 * 1024, large: new Array(400).fill(126), survivor: 2 },
  'burst-24mib': { burst: 52 * 1024, large: new Array(200).fill(230), survivor: 24 },
};

/**
 * Allocates and frees the burst, allocates a survivor after each large buffer, and frees the large ones.
 * @param {Shape} shape
 * @returns {string}
 */
function traceOf({ burst, large, survivor }) {
  return [
    'op,id,bytes,stream',
    ...(burst ? [`a,0,${burst * MiB},0`, 'f,0,,'] : []),
    ...large.flatMap((size, i) => [`a,${2 * i + 1},${size * MiB},0`, `a,${2 * i + 2},${survivor * MiB},0`]),
    ...large.map((_, i) => `f,${2 * i + 1},,`),
    'm,,,\n',
  ].join('\n');
}

const folder = join(__dirname, '..', 'workloads', 'survivors');
mkdirSync(folder, { recursive: true });
for (const [name, shape] of Object.entries(SHAPES)) {
  writeFileSync(join(folder, `${name}.csv.gz`), gzipSync(traceOf(shape), { level: 9 }));
}
