// The chart of docs/performance.md: memory beyond peak live bytes, for each trace and allocator.

const SERIES = { ours: '#0072b2', 'PyTorch expandable': '#e69f00', 'PyTorch default': '#999999' };
const PANELS = [
  { field: 'smallestDevice', title: 'Smallest device, 12 passes: % over peak live', left: 140, most: 10 },
  { field: 'reserved', title: 'Reserved on its card: % over peak live', left: 490, most: 60 },
];
const [TOP, ROW, BAR, WIDTH] = [62, 40, 11, 270];

/** @type {(x: number, y: number, content: string, attributes?: string) => string} */
const text = (x, y, content, attributes = '') =>
  `<text x="${x.toFixed(1)}" y="${y}" ${attributes}>${content.replaceAll('&', '&amp;').replaceAll('<', '&lt;')}</text>`;
/** @type {(x: number, y: number, width: number, color: string) => string} */
const bar = (x, y, width, color) =>
  `<rect x="${x}" y="${y}" width="${width.toFixed(1)}" height="${BAR - 1}" fill="${color}"/>`;

/**
 * @param {string[]} traces
 * @param {Record<string, Record<string, number>[]>} results by allocator, then by trace
 * @returns {string}
 */
function drawChart(traces, results) {
  const height = TOP + traces.length * ROW + 20;
  const parts = traces.map((name, row) => text(130, TOP + row * ROW + 20, name, 'text-anchor="end"'));
  for (const { title, left } of PANELS) parts.push(text(left, TOP - 12, title, 'font-weight="bold"'));
  for (const [series, [name, color]] of Object.entries(SERIES).entries()) {
    parts.push(bar(140 + series * 170, 12, 14, color), text(160 + series * 170, 21, name));
    for (const { field, left, most } of PANELS) {
      for (const [row, result] of results[name].entries()) {
        const percent = (result[field] - 1) * 100;
        const [y, width] = [TOP + row * ROW + series * BAR, (Math.min(percent, most) / most) * WIDTH];
        parts.push(
          bar(left, y, width, color),
          text(left + width + 4, y + 9, `${percent > most ? '» ' : ''}${percent.toFixed(1)}`, 'font-size="10"'),
        );
      }
    }
  }
  parts.push(
    text(
      140,
      height - 8,
      'Without a GPU, on simulated drivers. Lower is better. » marks a bar that is cut short.',
      'fill="#555"',
    ),
  );
  const frame = `xmlns="http://www.w3.org/2000/svg" width="830" height="${height}" font-family="sans-serif" font-size="12"`;
  return `<svg ${frame}>\n<title>Memory beyond peak live bytes</title>\n<rect width="100%" height="100%" fill="#fff"/>\n${parts.join('\n')}\n</svg>\n`;
}

module.exports = { drawChart };
