// The harness, and what tests of lifetimes add to it: collections, polling, and functions run in a process or worker.
const { once } = require('node:events');
const { GCProfiler } = require('node:v8');
const { Worker } = require('node:worker_threads');
const harness = require('./harness.js');
const { outputOf } = require('./programs.js');
const { turn, until } = require('./waiting.js');
const { forceCollection } = require('../../dist/lifetime/gc.js');

const gc = () => forceCollection('full');

const collectUntil = (condition) => until(() => gc() && condition());

/** How many full collections V8 itself counts during the action. */
function fullCollectionsDuring(action) {
  const profiler = new GCProfiler();
  profiler.start();
  action();
  return profiler.stop().statistics.filter(({ gcType }) => gcType === 'MarkSweepCompact').length;
}

/** Runs a function in a new process, where this file's exports are globals, and returns its result. */
function inProcess(action, { data, ...options } = {}) {
  const ended = harness.runScript(
    `Object.assign(globalThis, require(${JSON.stringify(__filename)}));
     Promise.resolve((${action})(${JSON.stringify(data)})).then((result) => console.log(JSON.stringify(result)));`,
    options,
  );
  return JSON.parse(outputOf(ended));
}

/** A worker that posts the function's result, and then stays until it is terminated unless `stay` is false. */
function startWorker(action, data, { stay = true, ...options } = {}) {
  const source = `
    const { parentPort, workerData } = require('node:worker_threads');
    const ca = require(${JSON.stringify(require.resolve('../../dist/index.js'))});
    const KiB = 2 ** 10, MiB = 2 ** 20, GiB = 2 ** 30;
    ${stay ? "parentPort.on('message', () => {});" : ''}
    Promise.resolve((${action})(workerData)).then((result) => parentPort.postMessage(result));`;
  const worker = new Worker(source, { eval: true, workerData: data, ...options });
  worker.result = once(worker, 'message').then(([message]) => message);
  worker.exited = new Promise((resolve) => worker.once('exit', resolve));
  return worker;
}

module.exports = { ...harness, turn, gc, until, collectUntil, fullCollectionsDuring, inProcess, startWorker };
