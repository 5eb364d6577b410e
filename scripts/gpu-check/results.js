// The folder of results. Each run adds its parts to those that are there, and a part that runs again replaces itself.
const { appendFileSync, existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');

/**
 * @typedef {import('./rows.js').Row} Row
 * @typedef {{ ranOn: string, seconds?: number, rows: Row[] }} PartResult
 */

/** Keeps the log small enough to bring back from a machine that limits the size of files. */
const MOST_LOGGED = 100_000;

/** @type {(cells: string[]) => string} */
const tableLine = (cells) => `| ${cells.map((cell) => cell.replace(/\s+/g, ' ').replaceAll('|', '\\|')).join(' | ')} |`;

class Results {
  /**
   * @param {string} folder
   * @param {string[]} names Of every part, in the table's order.
   */
  constructor(folder, names) {
    mkdirSync(folder, { recursive: true });
    this.folder = folder;
    this.names = names;
    const file = join(folder, 'results.json');
    /** @type {Record<string, PartResult>} */
    this.parts = existsSync(file) ? JSON.parse(readFileSync(file, 'utf8')) : {};
  }

  /** @type {(title: string, ending: import('./child.js').Ending) => void} */
  log(title, { stdout, stderr, problem }) {
    const output = [stdout, stderr].map((text) => text.slice(-MOST_LOGGED)).join('');
    appendFileSync(
      join(this.folder, 'log.txt'),
      `== ${new Date().toISOString()} ${title}: ${problem ?? 'ended'}\n${output}\n`,
    );
  }

  /** @type {(name: string, part: PartResult) => void} */
  save(name, part) {
    this.parts[name] = part;
    // Renamed into place, so that a run that is killed cannot spoil the earlier ones.
    const file = join(this.folder, 'results.json');
    writeFileSync(`${file}.new`, JSON.stringify(this.parts, null, 2));
    renameSync(`${file}.new`, file);
    writeFileSync(join(this.folder, 'results.md'), `${this.table()}\n`);
  }

  /** @returns {string} */
  table() {
    const { names, parts } = this;
    const machines = new Set(Object.values(parts).map(({ ranOn }) => ranOn));
    const ranOn = [...machines].map((machine) => {
      const there = names.filter((name) => parts[name]?.ranOn === machine);
      return [there.length === names.length ? 'all' : there.join(', '), 'What did it run on?', machine, ''];
    });
    const notRun = { question: 'What did this part find?', answer: 'It has not been run', result: 'skipped' };
    const rows = names.flatMap((name) =>
      (parts[name]?.rows ?? [notRun]).map(({ question, answer, result }) => [name, question, answer, result]),
    );
    const heading = ['Part', 'Question', 'Answer', 'Result'];
    return [heading, heading.map(() => '---'), ...ranOn, ...rows].map(tableLine).join('\n');
  }
}

module.exports = { Results };
