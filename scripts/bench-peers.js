// Ours, PyTorch's and CUB's real allocators side by side, without a GPU.
//   npm run bench:peers -- [FOLDER | TRACE]... [--memory-only] [--chart FILE.svg]
const { execFileSync } = require('node:child_process');
const { mkdtempSync, rmSync, writeFileSync } = require('node:fs');
const { cpus, tmpdir } = require('node:os');
const { join } = require('node:path');
const { parseArgs } = require('node:util');
const { formatTable } = require('../dist/cli/table.js');
const { drawChart } = require('./peers/chart.js');
const { findTraces, flatten } = require('./peers/traces.js');

/** @typedef {{ name: string, path: string }} Trace */
/** @typedef {{ smallestDevice: number, reserved: number, ampleOperations: number, tightOperations: number | null, callsAfterFive: number | null }} Memory */

const ROOT = join(__dirname, '..');
const CACHE = process.env.PEERS_CACHE ?? join(ROOT, '.cache', 'peers');
const ROUNDS = 5;

const OURS = [join(ROOT, 'out', 'peer_ours'), 'ours'];
const TORCH = [join(CACHE, 'bin', 'peer_torch'), 'torch-expandable'];
const JAVASCRIPT = [process.execPath, '--expose-gc', join(__dirname, 'peers', 'javascript.js')];
const SCALING = [process.execPath, join(__dirname, 'peers', 'scaling.js')];
const PEERS = {
  ours: OURS,
  'PyTorch expandable': TORCH,
  'PyTorch default': [TORCH[0], 'torch'],
  'ours, segments': [OURS[0], 'segments'],
  CUB: [join(CACHE, 'bin', 'peer_cub'), 'cub'],
  'CUB, powers of 2': [join(CACHE, 'bin', 'peer_cub'), 'cub-pow2'],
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
const sum = (values) => values.reduce((total, value) => total + value, 0);
/** @type {(values: number[]) => number} */
const geometricMean = (values) => Math.exp(sum(values.map(Math.log)) / values.length);
/** @type {(values: number[]) => number} */
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];
/** @type {(value: number | null) => string} */
const count = (value) => value?.toLocaleString('en-US') ?? '-';

/**
 * @param {Trace[]} traces
 * @returns {Record<string, Memory[]>}
 */
function compareMemory(traces) {
  /** @type {[string, Memory[]][]} */
  const results = Object.entries(PEERS).map(([peer, command]) => [
    peer,
    traces.map(({ path }) => run(command, 'memory', path)),
  ]);
  /** @type {(title: string, field: keyof Memory, format: (value: any) => string, total: (values: any[]) => string) => void} */
  const print = (title, field, format, total) => {
    const columns = results.map(([, rows]) => rows.map((row) => row[field]));
    const body = traces.map(({ name }, trace) => [name, ...columns.map((column) => format(column[trace]))]);
    console.log(
      `\n${title}\n${formatTable([['', ...Object.keys(PEERS)], ...body, ['all', ...columns.map(total)]], 1)}`,
    );
  };
  const ratio = (/** @type {number} */ value) => value.toFixed(4);
  const meanRatio = (/** @type {number[]} */ values) => ratio(geometricMean(values));
  const totalOrFailures = (/** @type {number[]} */ values) => {
    const failures = values.filter((value) => value === null).length;
    return failures > 0 ? `${failures} fail` : count(sum(values));
  };
  print('Smallest device that completes, over peak live (all: geometric mean)', 'smallestDevice', ratio, meanRatio);
  print('Peak reserved over peak live, 1 TiB device (all: geometric mean)', 'reserved', ratio, meanRatio);
  print('Handle operations, 1 TiB device', 'ampleOperations', count, totalOrFailures);
  print('Handle operations, device at 1.10 x peak live (-: fails)', 'tightOperations', count, totalOrFailures);
  print(
    'Driver calls after the fifth iteration (ours: of any kind; peers: handle operations)',
    'callsAfterFive',
    count,
    () => '',
  );
  return Object.fromEntries(results);
}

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
  const replays = traces.map(({ path }) => best(2, 'warm', path));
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
  const options = /** @type {const} */ ({ 'memory-only': { type: 'boolean' }, chart: { type: 'string' } });
  const { values, positionals } = parseArgs({ options, allowPositionals: true });
  const files = findTraces(positionals.length > 0 ? positionals : [join(ROOT, 'workloads')]);
  if (files.length === 0) throw new Error(`No traces in ${positionals.join(', ')}`);
  execFileSync('bash', [join(ROOT, 'test', 'peers', 'build.sh'), CACHE], { stdio: 'inherit' });
  const folder = mkdtempSync(join(tmpdir(), 'peers-'));
  try {
    const traces = [];
    for (const file of files) traces.push(await flatten(file, folder));
    console.log(
      `${cpus().length} cores of ${cpus()[0].model.trim()}, Node ${process.version}. No GPU: ours runs on the simulated driver,`,
    );
    console.log(
      "and the peers on a counting stand-in for the runtime. The driver's own time is in none of these figures.",
    );
    const memory = compareMemory(traces);
    if (values.chart)
      writeFileSync(
        values.chart,
        drawChart(
          traces.map(({ name }) => name),
          memory,
        ),
      );
    if (values['memory-only']) return;
    compareTime(traces);
    measureOurs();
  } finally {
    rmSync(folder, { recursive: true });
  }
}

main().catch((error) => {
  console.error(error.message);
  process.exitCode = 1;
});
