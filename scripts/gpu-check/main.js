// Runs the named parts, or all of them, and prints the table and a summary. It never calls the driver itself, so no step can stop it.
const { parseArgs } = require('node:util');
const { rowsOfEnding, runChild } = require('./child.js');
const { CLI } = require('./package-files.js');
const { PARTS } = require('./parts.js');
const { Results } = require('./results.js');
const { summarize } = require('./summary.js');

/** For the whole run, on a machine that is lent for ten. */
const DEFAULT_MINUTES = 9;
const DESCRIBE_SECONDS = 20;

/** @type {(results: Results) => Promise<string>} */
async function describeMachine(results) {
  const [doctor, smi] = await Promise.all([
    runChild([process.execPath, CLI, 'doctor', '--json'], DESCRIBE_SECONDS),
    runChild(['nvidia-smi'], DESCRIBE_SECONDS),
  ]);
  results.log('doctor', doctor);
  results.log('nvidia-smi', smi);
  try {
    const { version, node, platform, driver, devices } = JSON.parse(doctor.stdout);
    if (devices.length === 0) return `No GPU: ${driver.problem}`;
    const [{ name, simulated }] = devices;
    const release = /Driver Version: (\S+)/.exec(smi.stdout)?.[1] ?? 'unknown';
    const gpu = `${name}, ${simulated ? 'on the simulated driver, whose times mean nothing' : `driver ${release}`}`;
    const day = new Date().toISOString().slice(0, 10);
    const software = `CUDA ${driver.cudaVersion}; ${platform}; Node ${node}; cuda-allocator ${version}`;
    return `${gpu}; ${software}; ${day}`;
  } catch {
    return `Unknown: doctor ${doctor.problem ?? 'gave no report'}`;
  }
}

/**
 * Returns whether nothing failed.
 * @type {(name: string, ranOn: string, results: Results, secondsLeft: () => number) => Promise<boolean>}
 */
async function runPart(name, ranOn, results, secondsLeft) {
  const before = secondsLeft();
  /** @type {import('./rows.js').Row[]} */
  const rows = [];
  /** @type {(...last: import('./rows.js').Row[]) => void} */
  const save = (...last) =>
    results.save(name, { ranOn, seconds: Math.round(before - secondsLeft()), rows: [...rows, ...last] });
  for (const [index, step] of PARTS[name].entries()) {
    const { question, command } = step;
    // What the table keeps if this process is ended.
    save({ question, answer: 'The run was cut off here', result: 'failed' });
    const left = secondsLeft();
    if (left < (step.leastSeconds ?? 1)) {
      const answer = `No time was left for this step, or the ${PARTS[name].length - index - 1} after it. Run ${name} by itself.`;
      rows.push({ question, answer, result: 'failed' });
      break;
    }
    const seconds = Math.min(step.seconds, left);
    const ending = await runChild([...command, ...(step.argumentsFor?.(seconds) ?? [])], seconds);
    results.log(question, ending);
    const added = rowsOfEnding(step, ending);
    rows.push(...added);
    const verdicts = [...new Set(added.map(({ result }) => result))].join(', ');
    console.error(`${name}: ${question} ${verdicts} (${(left - secondsLeft()).toFixed(1)} s)`);
  }
  save();
  return rows.every(({ result }) => result !== 'failed');
}

/** @type {(results: Results, status: number) => void} */
function finish(results, status) {
  if (process.exitCode !== undefined) return; // a signal can come twice
  process.exitCode = status;
  // A step that would not end must not keep this process alive, and a pipe must have all of the table first.
  process.stdout.write(`${results.table()}\n\n${summarize(results)}\n`, () => process.exit());
}

/** @returns {Promise<void>} */
async function main() {
  const names = Object.keys(PARTS);
  const { values, positionals } = parseArgs({ options: { minutes: { type: 'string' } }, strict: false });
  const [[folder, ...asked], { minutes = DEFAULT_MINUTES, ...unknown }] = [positionals, values];
  const budget = minutes === true ? Number.NaN : 60 * Number(minutes);
  const misused = !(budget > 0 && budget < 2e6) || Object.keys(unknown).length > 0;
  if (misused || !folder || names.includes(folder) || asked.some((name) => !names.includes(name))) {
    console.error(
      `Usage: bash run.sh FOLDER [PART...] [--minutes N]\nThe parts are ${names.join(', ')}. With none, all run.`,
    );
    process.exit(2);
  }

  const results = new Results(folder, names);
  for (const signal of ['SIGHUP', 'SIGINT', 'SIGTERM']) process.on(signal, () => finish(results, 1));
  const ranOn = await describeMachine(results);
  let passed = true;
  for (const name of names.filter((each) => asked.length === 0 || asked.includes(each)))
    passed = (await runPart(name, ranOn, results, () => budget - process.uptime())) && passed;
  finish(results, passed ? 0 : 1);
}

main();
