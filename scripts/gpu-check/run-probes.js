// Runs each probe in a child process, where a crash or a hang costs only that probe, and prints the findings as JSON.
// Given a probe's name, it is that child. It fails if a statement that the allocator relies on does not hold.
const { spawnSync } = require('node:child_process');
const { dirname, join } = require('node:path');
const ca = require('cuda-allocator');
const { probes } = require('./probes.js');

const { RawDriver } = require(join(dirname(require.resolve('cuda-allocator')), 'cli/raw-driver.js'));

const PROBE_MS = 15_000;
/** Probes stop starting here, so that the findings are printed before run.sh's time limit. */
const ALL_MS = 70_000;

/** @typedef {{ result: 'holds' | 'does not hold' | 'error' | 'crashed' | 'timed out', detail: string }} Outcome */

/** @type {(name: string) => Outcome} */
function runHere(name) {
  try {
    // Global, as a driver that was collected would take the context with it.
    globalThis.driver = new RawDriver(0);
    const { holds, detail } = probes[name].run(globalThis.driver);
    return { result: holds ? 'holds' : 'does not hold', detail };
  } catch (error) {
    return { result: 'error', detail: error.message };
  }
}

/** @type {(name: string) => Outcome} */
function runInChild(name) {
  if (performance.now() > ALL_MS) return { result: 'timed out', detail: 'the earlier probes took all the time' };
  const { stdout, stderr, status, signal, error } = spawnSync(process.execPath, [__filename, name], {
    encoding: 'utf8',
    timeout: PROBE_MS,
    killSignal: 'SIGKILL',
  });
  if (error?.code === 'ETIMEDOUT') return { result: 'timed out', detail: `no answer in ${PROBE_MS / 1000} s` };
  if (status !== 0)
    return { result: 'crashed', detail: `${error ?? signal ?? status}: ${stderr?.trim()} ${stdout}`.trim() };
  return JSON.parse(stdout.trim().split('\n').at(-1));
}

ca.configure({ backend: 'cuda' });
if (process.argv[2]) {
  console.log(JSON.stringify(runHere(process.argv[2])));
} else {
  const deviceName = ca.devices()[0].name;
  const findings = Object.entries(probes).map(([name, { statement, reliedOn }]) => ({
    name,
    statement,
    reliedOn,
    ...runInChild(name),
  }));
  console.log(JSON.stringify({ deviceName, simulated: deviceName.includes('Simulated'), probes: findings }, null, 2));
  process.exitCode = findings.some(({ reliedOn, result }) => reliedOn && result !== 'holds') ? 1 : 0;
}
