// Runs programs as a user would: in a process of their own, with none of the harness loaded. Tests start every process
// through here. Each way gives `{ status, signal, stdout, stderr }`, however the program ends.
const { spawn, spawnSync } = require('node:child_process');
const { once } = require('node:events');
const path = require('node:path');

const ROOT = path.join(__dirname, '../..');
const CLI = path.join(ROOT, require('../../package.json').bin['cuda-allocator']);
const SIM = path.resolve(process.env.SIM_DIR || path.join(ROOT, 'out/sim'));
const CUBLAS = path.join(ROOT, 'out/cublas');

/** The environment that puts a program on each backend, whatever this machine has. */
const BACKENDS = {
  host: { CUDA_ALLOCATOR_BACKEND: 'host' },
  cuda: { CUDA_ALLOCATOR_BACKEND: 'auto', LD_LIBRARY_PATH: `${SIM}:${CUBLAS}` },
};

/** `env` adds to this process's environment. A program that hangs is killed before its test times out. */
function spawnOptions({ cwd = ROOT, env, timeout = 50_000 } = {}) {
  return { cwd, env: { ...process.env, ...env }, timeout, killSignal: 'SIGKILL' };
}

/** The promise has the running process as `child`. */
function run(file, args, options) {
  const child = spawn(file, args, spawnOptions(options));
  const output = { stdout: '', stderr: '' };
  for (const name of Object.keys(output)) {
    child[name].setEncoding('utf8').on('data', (text) => {
      output[name] += text;
    });
  }
  const ended = once(child, 'close').then(([status, signal]) => ({ status, signal, ...output }));
  return Object.assign(ended, { child });
}

function runSync(file, args, options) {
  const result = spawnSync(file, args, { ...spawnOptions(options), encoding: 'utf8', maxBuffer: Infinity });
  const { status, signal, stdout, stderr, error } = result;
  if (error && error.code !== 'ETIMEDOUT') throw error;
  return { status, signal, stdout, stderr };
}

const runNode = (args, options) => run(process.execPath, args, options);
const runNodeSync = (args, options) => runSync(process.execPath, args, options);

/** Runs the package's command, after Node's own `flags`. With `--json`, the result has the parsed output as `json`. */
function runCli(args, { flags = [], ...options } = {}) {
  const result = runNodeSync([...flags, CLI, ...args], options);
  return { ...result, json: args.includes('--json') && result.stdout ? JSON.parse(result.stdout) : undefined };
}

/** What a program printed, once it has ended with status 0. Any other end throws. */
function outputOf({ status, signal, stdout, stderr }) {
  if (status !== 0) throw new Error(`The process ended with ${signal ?? status}:\n${stdout}${stderr}`);
  return stdout;
}

/** What one of the programs in test/native printed. */
async function runNative(program, ...args) {
  return outputOf(await run(`out/test/native/${program}`, args, { timeout: 110_000 })).trim();
}

module.exports = { ROOT, SIM, BACKENDS, run, runSync, runNode, runNodeSync, runCli, runNative, outputOf };
