// What a pool really held over time. All of these charts share their time scale, cursor and zoom.

import type { PoolHistory } from '../../trace/history.js';
import { area, BYTES_AXIS, chart, SECONDS_AXIS } from './chart.js';
import { ASLEEP, CACHED, LIVE, LIVE_FILL, PENDING, RESERVED } from './colours.js';
import { type Child, element } from './dom.js';
import { counted, formatSize } from './text.js';

export function recordedPool({ sleeps, wakes, seconds, reserved, live, asleep }: PoolHistory): Child[] {
  const peak = Math.max(...reserved);
  const swaps = sleeps > 0 ? `, ${counted(sleeps, 'sleep')}, ${counted(wakes, 'wake')}` : '';
  const top = Math.max(1, peak) * 1.12;
  const slept = asleep.some(Boolean);
  const end = seconds[seconds.length - 1];
  const plot = chart(
    170,
    {
      scales: { x: { time: false }, y: { range: [0, top] } },
      axes: [SECONDS_AXIS, BYTES_AXIS],
      cursor: { y: false, sync: { key: 'recorded' } },
      series: [
        { label: 'Time', value: (_, time) => (time == null ? '–' : `${time.toFixed(3)} s`) },
        ...(slept
          ? [
              {
                ...area('Asleep', PENDING, ASLEEP),
                width: 0,
                value: (_: unknown, on: number) => (on == null ? '–' : on ? 'yes' : 'no'),
              },
            ]
          : []),
        area('Reserved', RESERVED, CACHED),
        area('Live', LIVE, LIVE_FILL),
      ],
    },
    // Each begins at 0, so that the pools line up.
    [
      [0, ...seconds],
      ...[...(slept ? [asleep.map((on) => on * top)] : []), reserved, live].map((levels) => [0, ...levels]),
    ],
  );
  return [element('p', 'moment', `At most ${formatSize(peak)} reserved in ${end.toFixed(1)} s${swaps}.`), plot];
}
