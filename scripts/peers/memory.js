// The tables of memory and modelled driver time, from what test/peers/measure.cpp prints.
const { formatTable } = require('../../dist/cli/table.js');

/** A figure is null where the trace did not complete, or the measure does not apply. @typedef {number | null} Figure */
/** By allocator, then by trace. @typedef {Record<string, Record<string, Figure>[]>} Results */

/** @type {(values: number[]) => number} */
const sum = (values) => values.reduce((total, value) => total + value, 0);
/** @type {(values: number[]) => number} */
const geometricMean = (values) => Math.exp(sum(values.map(Math.log)) / values.length);
/** @type {(value: Figure) => string} */
const whole = (value) => (value === null ? '-' : Math.round(value).toLocaleString('en-US'));

const RATIO = { format: (/** @type {Figure} */ value) => value?.toFixed(4) ?? '-', total: geometricMean };
const AMOUNT = { format: whole, total: sum };
const MEASURES = {
  smallestDevice: { title: 'Smallest device for 12 passes, over peak live', ...RATIO },
  smallestCompacting: { title: 'The same, with compact() on pressure', ...RATIO },
  reserved: { title: "Reserved on the trace's card, over peak live", ...RATIO },
  cardMs: { title: "Modelled driver ms on the trace's card", ...AMOUNT },
  tightMs: { title: 'Modelled driver ms at 1.10 x peak live', ...AMOUNT },
  idleMiB: { title: 'MiB idle after emptyCache() at the end, on 80 GiB', ...AMOUNT },
  idleCompactedMiB: { title: 'MiB idle after compact()', ...AMOUNT },
};

/**
 * One measure over all traces: the geometric mean of ratios, or the sum of amounts. Null if any trace lacks it.
 * @param {Record<string, Figure>[]} rows
 * @param {keyof typeof MEASURES} field
 * @returns {Figure}
 */
function overall(rows, field) {
  const values = rows.map((row) => row[field]).filter((value) => value !== null);
  return values.length === rows.length ? MEASURES[field].total(values) : null;
}

/** @type {(title: string, heading: string[], rows: string[][]) => string} */
const section = (title, heading, rows) => `\n${title}\n${formatTable([['', ...heading], ...rows], 1)}`;

/** @type {(traces: string[], results: Results) => string} */
function formatMemory(traces, results) {
  const [peers, columns] = [Object.keys(results), Object.values(results)];
  /** @type {(title: string, field: string, format: (value: Figure) => string) => string} */
  const byTrace = (title, field, format) =>
    section(
      title,
      peers,
      traces.map((name, trace) => [name, ...columns.map((rows) => format(rows[trace][field]))]),
    );
  const measures = Object.entries(MEASURES);
  return [
    ...measures.map(([field, { title, format }]) => byTrace(title, field, format)),
    byTrace('Driver calls after the fifth iteration, on the card', 'callsAfterFive', whole),
    section(
      'All traces: geometric means of ratios, and sums of the rest (-: a trace fails, or there is no compact())',
      peers,
      measures.map(([field, { title, format }]) => [title, ...columns.map((rows) => format(overall(rows, field)))]),
    ),
  ].join('\n');
}

/** @type {(workloads: string[], results: Results) => string} */
function formatSurvivors(workloads, results) {
  const rows = workloads.map((name, index) => {
    const { liveMiB, heldCompactedMiB } = results.ours[index];
    const held = Object.values(results).map((column) => column[index].heldMiB);
    return [name, ...[liveMiB, ...held, heldCompactedMiB].map(whole)];
  });
  const heading = ['live', ...Object.keys(results), 'ours, after compact()'];
  return section('Survivors: MiB held after emptyCache(), on 80 GiB', heading, rows);
}

module.exports = { formatMemory, formatSurvivors, geometricMean, overall };
