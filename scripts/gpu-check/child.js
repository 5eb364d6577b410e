// Runs one step's process, and comes back in time whatever that does.
const { spawn } = require('node:child_process');
const { parseRows } = require('./rows.js');

/**
 * @typedef {import('./rows.js').Row} Row
 * @typedef {{ stdout: string, stderr: string, problem: string | null, missing: boolean }} Ending
 * @typedef {object} Step
 * @property {string} question Stands in the table if the step does not get to answer.
 * @property {string[]} command
 * @property {number} seconds The most that it gets, if the run has that much left.
 * @property {number} [leastSeconds] With less, it is not begun.
 * @property {(seconds: number) => string[]} [argumentsFor] For a program that shares out its own time.
 * @property {(stdout: string) => Row[]} [rowsOf] For a program that does not print rows itself.
 */

/** The process group of each step that is running. @type {Set<number>} */
const groups = new Set();

/** @type {(group: number) => void} */
function endGroup(group) {
  try {
    if (groups.delete(group)) process.kill(-group, 'SIGKILL');
  } catch {
    // Every process of the group has ended already.
  }
}

process.on('exit', () => groups.forEach(endGroup));

/** @type {(command: string[], seconds: number) => Promise<Ending>} */
function runChild([file, ...args], seconds) {
  return new Promise((resolve) => {
    // In a group of its own, so that its children end with it and give up their GPU memory.
    const child = spawn(file, args, { cwd: __dirname, detached: true, stdio: ['ignore', 'pipe', 'pipe'] });
    if (child.pid) groups.add(child.pid);
    const output = { stdout: '', stderr: '' };
    for (const name of ['stdout', 'stderr']) {
      child[name].setEncoding('utf8').on('data', (text) => {
        output[name] += text;
      });
    }
    /** @type {(problem: string | null, missing?: boolean) => void} */
    const finish = (problem, missing = false) => {
      clearTimeout(timer);
      endGroup(child.pid);
      resolve({ ...output, problem, missing });
    };
    // This does not wait for the end, as a process that is stuck in the driver can outlast SIGKILL.
    const timer = setTimeout(() => finish(`timed out after ${Math.round(seconds)} s`), seconds * 1000);
    child.on('error', (error) => finish(error.message, error.code === 'ENOENT'));
    child.on('exit', () => endGroup(child.pid));
    child.on('close', (status, signal) => finish(status === 0 ? null : `ended with ${signal ?? `status ${status}`}`));
  });
}

/** What the step answered, and a row for anything that went wrong. @type {(step: Step, ending: Ending) => Row[]} */
function rowsOfEnding({ question, command, rowsOf }, { stdout, stderr, problem, missing }) {
  if (missing) return [{ question, answer: `There is no ${command[0]} on the path`, result: 'skipped' }];
  /** @type {(answer: string) => Row} */
  const failed = (answer) => ({ question, answer, result: 'failed' });
  if (problem) {
    const lines = stderr.trim().split('\n');
    const failedCases = stdout.match(/^not ok .*/gm)?.join('; ');
    const cause = failedCases ?? lines.findLast((line) => /^\w*Error\b/.test(line)) ?? lines.at(-1);
    return [...parseRows(stdout), failed(`The step ${problem}. ${cause.slice(0, 300)}`.trim())];
  }
  try {
    const rows = (rowsOf ?? parseRows)(stdout);
    return rows.length > 0 ? rows : [failed('The step gave no answer')];
  } catch (error) {
    return [failed(`The step's output could not be read: ${error.message}`)];
  }
}

module.exports = { runChild, rowsOfEnding };
