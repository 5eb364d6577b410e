// Ours, PyTorch's and CUB's real allocators side by side, without a GPU. --ours-only gives our memory figures alone,
// and --time-only just the patterns of use from JavaScript, against PyTorch's pair.
// --thresholds gives our memory figures on segments, under five settings. --scale multiplies every size in the traces.
//   npm run bench:peers -- [FOLDER | TRACE]... [--memory-only | --ours-only | --time-only | --thresholds]
//                          [--scale FACTOR] [--chart FILE.svg]
const { execFileSync } = require('node:child_process');
const { mkdtempSync, rmSync, writeFileSync } = require('node:fs');
const { cpus, tmpdir } = require('node:os');
const { join } = require('node:path');
const { parseArgs } = require('node:util');
const { PATTERNS } = require('../dist/cli/patterns.js');
const { formatTable } = require('../dist/cli/table.js');
const { drawChart } = require('./peers/chart.js');
const { formatMemory, formatSurvivors, geometricMean } = require('./peers/memory.js');
const { findTraces, flatten } = require('./peers/traces.js');

/** @typedef {{ name: string, path: string }} Trace */

const ROOT = join(__dirname, '..');
const CACHE = process.env.PEERS_CACHE ?? join(ROOT, '.cache', 'peers');
const SURVIVORS = join(ROOT, 'workloads', 'survivors');
const ROUNDS = 5;

const OURS = [join(ROOT, 'out', 'peer_ours'), 'ours'];
const TORCH = [join(CACHE, 'bin', 'peer_torch'), 'torch-expandable'];
const JAVASCRIPT = [process.execPath, '--expose-gc', join(__dirname, 'peers', 'javascript.js')];
const SCALING = [process.execPath, join(__dirname, 'peers', 'scaling.js')];
/** @type {Record<string, string[]>} */
const PEERS = {
  ours: OURS,
  'PyTorch expandable': TORCH,
  'PyTorch default': [TORCH[0], 'torch'],
  'ours, segments': [OURS[0], 'segments'],
  CUB: [join(CACHE, 'bin', 'peer_cub'), 'cub'],
  'CUB, powers of 2': [join(CACHE, 'bin', 'peer_cub'), 'cub-pow2'],
};
/** @type {Record<string, string[]>} */
const THRESHOLDS = {
  'both off': [OURS[0], 'segments:0:0'],
  'split 512 MiB': [OURS[0], 'segments:512:0'],
  'split 128 MiB': [OURS[0], 'segments:128:0'],
  'split 32 MiB': [OURS[0], 'segments:32:0'],
  'recycle 256 MiB': [OURS[0], 'segments:0:256'],
};

// Nothing in the caller's environment may configure one side.
const environment = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^(PYTORCH|CUDA_ALLOCATOR|SIM)_/.test(name)),
);
Object.assign(environment, { LD_LIBRARY_PATH: join(ROOT, 'out', 'sim'), SIM_CAPACITY: '1024GiB' });

/** @type {(command: string[], ...words: string[]) => any} */
const run = ([file, ...first], ...words) =>
  JSON.parse(execFileSync(file, [...first, ...words], { env: environment, encoding: 'utf8' }));
/** @type {(values: number[]) => number} */
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** @type {(peers: string[], experiment: string, traces: Trace[]) => import('./peers/memory.js').Results} */
const measureEach = (peers, experiment, traces) =>
  Object.fromEntries(
    peers.map((peer) => [peer, traces.map(({ path }) => run(PEERS[peer] ?? THRESHOLDS[peer], experiment, path))]),
  );

/**
 * A shared machine's speed drifts, so the sides take turns and the best round of each counts.
 * @param {Trace[]} traces
 * @returns {void}
 */
function compareTime(traces) {
  const sides = {
    'PyTorch expandable': TORCH,
    'PyTorch default': PEERS['PyTorch default'],
    'CUB, powers of 2': PEERS['CUB, powers of 2'],
    'ours, C++': OURS,
    'ours, JavaScript': JAVASCRIPT,
  };
  /** @type {(rounds: number, ...words: string[]) => number[]} */
  const best = (rounds, ...words) => {
    const commands = Object.values(sides).filter((command) => command !== JAVASCRIPT || words[0] !== 'churn');
    const times = Array.from({ length: rounds }, () => commands.map((command) => run(command, ...words)));
    return commands.map((_, side) => Math.min(...times.map((round) => round[side])));
  };
  const replays = traces.map(({ path }) => best(ROUNDS, 'warm', path));
  /** @type {[string, number[]][]} */
  const rows = [
    ['hot pair', best(2 * ROUNDS, 'hot')],
    [
      'warm replay (geometric mean)',
      Object.keys(sides).map((_, side) => geometricMean(replays.map((replay) => replay[side]))),
    ],
    ['churn among 100,000 blocks', best(ROUNDS, 'churn')],
  ];
  const body = rows.map(([name, times]) => [
    name,
    ...times.map((ns) => `${ns.toFixed(0)} (${(ns / times[0]).toFixed(2)})`),
  ]);
  console.log(
    `\nns per alloc and free (and as a share of PyTorch expandable's)\n${formatTable([['', ...Object.keys(sides)], ...body], 1)}`,
  );
}

/**
 * As in `compareTime`, the sides take turns and the best round of each counts.
 * @returns {void}
 */
function comparePatterns() {
  const names = [...PATTERNS.keys()];
  const rounds = Array.from({ length: ROUNDS }, () => [
    run(TORCH, 'hot'),
    ...names.map((name) => run(JAVASCRIPT, 'pattern', name)),
  ]);
  const times = rounds[0].map((_, side) => Math.min(...rounds.map((round) => round[side])));
  const rows = ["PyTorch expandable's bare pair, C++", ...names.map((name) => `ours, JavaScript: ${name}`)].map(
    (name, side) => [name, `${times[side].toFixed(0)} (${(times[side] / times[0]).toFixed(2)})`],
  );
  console.log(`\nns per buffer (and as a share of PyTorch's)\n${formatTable(rows, 1)}`);
}

/** @type {(peers: string[]) => void} */
function compareManyStreams(peers) {
  const shapes = ['1', '16', '256'].flatMap((mebibytes) => ['idle', 'busy'].map((work) => [mebibytes, work]));
  const rows = peers.map((peer) => [
    peer,
    ...shapes.map((shape) => {
      const { reserved, cardMs } = run(PEERS[peer], 'streams', ...shape);
      return reserved === null ? 'fails' : `${reserved.toFixed(2)} (${cardMs.toFixed(0)})`;
    }),
  ]);
  const heading = ['buffers of up to', ...shapes.map(([mebibytes, work]) => `${mebibytes} MiB, ${work}`)];
  console.log(`\n64 streams: reserved over peak live (and modelled driver ms)\n${formatTable([heading, ...rows], 1)}`);
}

/** @returns {void} */
function describeMachine() {
  console.log(
    `${cpus().length} cores of ${cpus()[0].model.trim()}, Node ${process.version}. No GPU: ours runs on the simulated driver,`,
  );
  console.log("and the peers on a counting stand-in for the runtime. The driver's times are modelled, not measured.");
}

/** @returns {void} */
function measureOurs() {
  /** @type {(command: string[], ...words: string[]) => number} */
  const typical = (command, ...words) => median(Array.from({ length: ROUNDS }, () => run(command, ...words)));
  const rows = [
    [
      'a miss among 200,000 blocks, over one among 200',
      (typical(OURS, 'miss', '100000') / typical(OURS, 'miss', '100')).toFixed(2),
    ],
    ...[
      ['a miss among 10,000 lanes, over one among 100', 'lanes'],
      ['the same, where every lane is busy and has a cache', 'busyLanes'],
      ['a miss behind 7,000 pending blocks, over one behind 70', 'pending'],
      ['stats() with 200,000 free blocks, over 2,000', 'stats'],
    ].map(([title, measure]) => [title, typical(SCALING, measure).toFixed(2)]),
    ['99.9th percentile of a pair with two threads on one pool, ns', typical(OURS, 'tail').toFixed(0)],
    ['resident bytes for each of a million live buffers', typical(JAVASCRIPT, 'million').toFixed(0)],
    ['pairs a second from two workers, over one', typical(JAVASCRIPT, 'workers').toFixed(2)],
    ['ms to import the package', typical(JAVASCRIPT, 'import').toFixed(1)],
  ];
  console.log(`\nOurs alone (median of ${ROUNDS})\n${formatTable(rows, 1)}`);
}

/** @returns {Promise<void>} */
async function main() {
  const options = /** @type {const} */ ({
    'memory-only': { type: 'boolean' },
    'ours-only': { type: 'boolean' },
    'time-only': { type: 'boolean' },
    thresholds: { type: 'boolean' },
    scale: { type: 'string', default: '1' },
    chart: { type: 'string' },
  });
  const { values, positionals } = parseArgs({ options, allowPositionals: true });
  const files = findTraces(positionals.length > 0 ? positionals : [join(ROOT, 'workloads')]);
  if (files.length === 0) throw new Error(`No traces in ${positionals.join(', ')}`);
  if (values['ours-only'] && values.chart) throw new Error('The chart needs the peers: leave out --ours-only');
  if (values['time-only'] && (values['memory-only'] || values['ours-only'] || values.chart || positionals.length > 0))
    throw new Error('--time-only takes no traces and no other option');
  const scale = Number(values.scale);
  if (!(scale > 0 && scale < 1000)) throw new Error(`--scale takes a factor such as 0.6, not ${values.scale}`);
  const peers = values['ours-only'] ? ['ours'] : Object.keys(values.thresholds ? THRESHOLDS : PEERS);
  if (!values['ours-only'] && !values.thresholds)
    execFileSync('bash', [join(ROOT, 'test', 'peers', 'build.sh'), CACHE], { stdio: 'inherit' });
  describeMachine();
  if (values['time-only']) return comparePatterns();
  const folder = mkdtempSync(join(tmpdir(), 'peers-'));
  try {
    const traces = await Promise.all(files.map((file) => flatten(file, folder, scale)));
    const names = traces.map(({ name }) => name);
    const memory = measureEach(peers, 'memory', traces);
    console.log(formatMemory(names, memory));
    if (values.thresholds) return;
    if (values.chart) writeFileSync(values.chart, drawChart(names, memory));
    // A folder of their own, since a trace given by the caller may have the same name as one of these.
    const apart = mkdtempSync(join(folder, 'survivors-'));
    const survivors = await Promise.all(findTraces([SURVIVORS]).map((file) => flatten(file, apart)));
    console.log(
      formatSurvivors(
        survivors.map(({ name }) => name),
        measureEach(peers, 'held', survivors),
      ),
    );
    compareManyStreams(peers);
    if (values['memory-only'] || values['ours-only']) return;
    compareTime(traces);
    comparePatterns();
    measureOurs();
  } finally {
    rmSync(folder, { recursive: true });
  }
}

main().catch((error) => {
  console.error(error.message);
  process.exitCode = 1;
});
