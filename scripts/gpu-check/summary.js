// The end of the output, which fits one screen: what failed, and a line for each part.

const MOST_LISTED = 10;
const WIDTH = 200;

/** @type {(title: string, lines: string[]) => string[]} */
function list(title, lines) {
  const shown = lines.slice(0, MOST_LISTED).map((line) => `- ${line.replace(/\s+/g, ' ').slice(0, WIDTH)}`);
  const more = lines.length > MOST_LISTED ? [`- and ${lines.length - MOST_LISTED} more, in the table`] : [];
  return lines.length === 0 ? [] : [title, ...shown, ...more, ''];
}

/** @type {(results: import('./results.js').Results) => string} */
function summarize({ names, parts }) {
  const rows = names.flatMap((name) => (parts[name]?.rows ?? []).map((row) => ({ name, ...row })));
  /** @type {(row: (typeof rows)[number]) => string} */
  const describe = ({ name, question, answer }) => `${name}: ${question.slice(0, WIDTH / 2)} ${answer}`;
  const failures = rows.filter(({ result }) => result === 'failed');
  const surprises = rows.filter(({ result, answer }) => result === 'measured' && answer.startsWith('No:'));
  const counts = names.map((name) => {
    const own = rows.filter((row) => row.name === name).map(({ result }) => result);
    const each = [...new Set(own)].sort().map((result) => `${own.filter((one) => one === result).length} ${result}`);
    return `${name.padEnd(12)} ${parts[name] ? `${each.join(', ')}, in ${parts[name].seconds ?? '?'} s` : 'not run'}`;
  });
  return [
    ...list('Failed:', failures.map(describe)),
    ...(surprises.length > 0
      ? [`In ${surprises.length} rows that say "No:", the driver differs from the simulated one.`]
      : []),
    ...new Set(Object.values(parts).map(({ ranOn }) => `Ran on: ${ranOn}`)),
    ...counts,
    failures.length > 0
      ? `FAILED: ${failures.length} of ${rows.length} rows`
      : `Passed: none of ${rows.length} rows failed`,
  ].join('\n');
}

module.exports = { summarize };
