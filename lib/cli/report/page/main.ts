// Lays the page out: one column for each setting.

import type { Outcome, Report } from '../model.js';
import { addressMap, mapScale } from './address-map.js';
import { paletteOf } from './colours.js';
import { type Child, element } from './dom.js';
import { recordedPool } from './recorded.js';
import { sizesChart } from './sizes.js';
import { describeMoment, holdersTable, outcomeCard } from './tables.js';
import { counted, formatSize, settingName } from './text.js';
import { timelineChart } from './timeline.js';

function section(title: string, note: string, columns: Child[]): HTMLElement {
  return element(
    'section',
    '',
    element('h2', '', title),
    element('p', 'note', note),
    element('div', 'columns', ...columns),
  );
}

function column(title: string, ...content: Child[]): HTMLElement {
  return element('div', '', element('h3', '', element('bdi', '', title)), ...content);
}

function header({ file, events, iterations, warnings }: Report): HTMLElement {
  const length = counted(events, 'event') + (iterations > 0 ? ` in ${counted(iterations, 'iteration')}` : '');
  return element(
    'header',
    '',
    element('h1', '', 'Memory report: ', element('bdi', '', file)),
    element(
      'p',
      'note',
      `${length}. Replays run on the host backend (ordinary memory, no GPU). A CUDA context and other processes are not counted.`,
    ),
    ...warnings.map((warning) => element('p', 'warning', warning)),
  );
}

function page(report: Report): HTMLElement {
  const { outcomes, sizes, recorded } = report;
  const each = (content: (outcome: Outcome) => Child[]): Child[] =>
    outcomes.map((outcome, index) => column(settingName(outcome, index), ...content(outcome)));
  const palette = paletteOf(outcomes);
  const scale = mapScale(outcomes.map(({ moment }) => moment));
  const { eventsPerPoint } = outcomes[0].timeline;
  const sampling = eventsPerPoint > 1 ? `Each point is the highest level in ${counted(eventsPerPoint, 'event')}. ` : '';
  return element(
    'main',
    '',
    header(report),
    ...(recorded.length === 0
      ? []
      : [
          section(
            'The run as recorded',
            'What each pool really held on the device, by time. Everything below this is a replay.',
            recorded.map((pool) => column(pool.name, ...recordedPool(pool))),
          ),
        ]),
    element('div', 'columns', ...outcomes.map(outcomeCard)),
    section(
      'Memory over the replay',
      `By event: an allocation or a free. ${sampling}Drag to zoom, and double-click to go back.`,
      each((outcome) => [timelineChart(outcome, report)]),
    ),
    section(
      'Address map',
      `Segments end to end in address order, on one scale: a full map is ${formatSize(scale)}. A dark line starts a segment. The biggest labels have colours of their own.`,
      each((outcome) => [element('p', 'moment', describeMoment(outcome)), addressMap(outcome.moment, scale, palette)]),
    ),
    section(
      'Biggest holders',
      'The live buffers in each map, by label, or by size where they have none.',
      each(({ moment }) => [holdersTable(moment, palette)]),
    ),
    section(
      'Sizes requested',
      'Over the whole trace. A bar covers the requests up to its size, and above the size of the bar before it.',
      [
        column('Number of requests', sizesChart(sizes, 'requests')),
        column('Bytes requested', sizesChart(sizes, 'bytes')),
      ],
    ),
    element(
      'footer',
      'note',
      `Made by cuda-allocator ${report.version}. Charts by uPlot (MIT licence, in this file's source).`,
    ),
  );
}

const report: Report = JSON.parse(document.getElementById('report')?.textContent ?? '');
document.title = `Memory report: ${report.file}`;
document.body.append(page(report));
