// The parts, the shortest first, and the steps of each. Every step is a process of its own.
const { join } = require('node:path');
const { CLI, PACKAGE, internal } = require('./package-files.js');

const { formatTime } = internal('cli/format.js');
const { ALL_CHECKS } = internal('cli/doctor/self-test.js');
const { WORKLOADS } = internal('cli/workloads.js');

/** @typedef {import('./child.js').Step} Step */

/** @type {(question: string, seconds: number, ...args: string[]) => Step} */
const node = (question, seconds, ...args) => ({ question, seconds, command: [process.execPath, ...args] });

/** A step for each probe of a file in probes/. @type {(file: string) => Step[]} */
const probes = (file) =>
  Object.entries(require(`./probes/${file}.js`)).map(([name, { question }]) =>
    node(question, 20, 'steps/probe.js', file, name),
  );

/** A command of the package, whose JSON becomes one row. @type {(question: string, args: string[], answerOf: (report: any) => string) => Step} */
const benchmark = (question, args, answerOf) => ({
  ...node(question, 45, CLI, 'bench', ...args, '--json'),
  rowsOf: (stdout) => [{ question, answer: answerOf(JSON.parse(stdout)), result: 'measured' }],
});

const CONFORMANCE = 'Do the conformance cases pass, with virtual memory and with segments?';

/** @type {Record<string, Step[]>} */
const PARTS = {
  memory: [
    ...probes('aliases'),
    ...ALL_CHECKS.map(({ name }) => node(`Does the self-test's "${name}" pass?`, 30, 'steps/self-test.js', name)),
    ...probes('across-handles'),
    ...probes('captures'),
    ...probes('basics'),
  ],
  assumptions: probes('assumptions'),
  conformance: [
    {
      ...node(CONFORMANCE, 120, '../../test/conformance/run.js'),
      // The program's status is 0 only if every case passed. The log has each case's line.
      rowsOf: (stdout) => [
        { question: CONFORMANCE, answer: `Yes: all ${stdout.match(/^ok /gm).length}`, result: 'ok' },
      ],
    },
  ],
  cublas: [
    ...['virtual memory', 'segments'].map((mode) =>
      node(`Does the training example learn with cuBLAS, on ${mode}?`, 60, 'steps/cublas.js', mode),
    ),
    node('Can CuPy use a shared buffer?', 100, 'steps/cupy.js'),
  ],
  costs: [
    node('What does cuStreamIsCapturing cost?', 20, 'steps/capture-query.js'),
    node("What do the driver's calls cost?", 90, 'steps/call-costs.js'),
    node('Is a stitched buffer as fast as a plain one?', 30, 'steps/stitched-speed.js'),
    benchmark('How long do an alloc and a free of 4 MiB take (`bench`)?', ['resnet'], ({ hotLoop, baselines }) =>
      [...hotLoop.results.filter(({ setting }) => setting === 'default'), ...baselines.allocators]
        .map(({ name = 'ours', nsPerPair }) => `${name}: ${nsPerPair === null ? 'unsupported' : formatTime(nsPerPair)}`)
        .join('; '),
    ),
    benchmark('How busy is the GPU in `bench pipeline`?', ['pipeline', '--steps', '100'], ({ naive, prefetch }) =>
      Object.entries({ 'raw allocation and blocking copies': naive, 'cache and prefetch': prefetch })
        .map(
          ([name, loop]) => `${name}: ${(loop.gpuBusy * 100).toFixed(1)}%, ${loop.stepsPerSecond.toFixed(0)} steps/s`,
        )
        .join('; '),
    ),
    benchmark('How fast do 4 GiB sleep and wake, beside one pinned copy (`bench swap`)?', ['swap'], (report) =>
      [
        `first sleep: ${report.firstSleepMs.toFixed(0)} ms`,
        `sleep: ${report.sleepMs.toFixed(0)} ms, ${(report.sleepMs / report.downloadMs).toFixed(2)}×`,
        `wake: ${report.wakeMs.toFixed(0)} ms, ${(report.wakeMs / report.uploadMs).toFixed(2)}×`,
        `the event loop's longest wait: ${report.longestStallMs.toFixed(0)} ms`,
      ].join('; '),
    ),
    ...[...WORKLOADS.keys()].map((name) => node(`How long does ${name} take?`, 50, 'steps/workload.js', name)),
  ],
  model: [
    {
      question: 'How does a PyTorch model train on our pool?',
      seconds: Infinity,
      leastSeconds: 30,
      // It needs some time to end a process that hangs, and to say so.
      argumentsFor: (seconds) => ['--seconds', String(seconds - 12)],
      command: [
        'python3',
        'python/train_model.py',
        require('node-gyp-build').resolve(PACKAGE),
        join(PACKAGE, 'native/include'),
      ],
    },
  ],
};

module.exports = { PARTS };
