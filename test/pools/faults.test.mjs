// A swap of two pools, once for every driver call that it makes, with that call failing.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { ca, fresh, leftovers, MiB, sim, validate } from '../support/harness.js';
import { model } from '../support/sleeping-model.js';
import { until } from '../support/waiting.js';

test.each([2, 999])(
  'whichever driver call of a swap gives %i, no byte is lost and nobody is left waiting',
  async (code) => {
    let nth = 1;
    for (; ; nth++) {
      fresh({ capacity: 8 * MiB });
      const [asleep, awake] = [model(6), model(6)];
      await sleep(nth === 1 ? 60 : 0);
      sim.failCall({ nth, code });
      await awake.pool.sleep().catch((error) => expect(error.code).toBe('ERR_CUDA'));
      await asleep.pool.use(() => {}).catch((error) => expect(error.code).toMatch(/ERR_CUDA|ERR_OUT_OF_MEMORY/));
      const fired = sim.faultFired();
      sim.reset();
      for (const { pool, check } of [asleep, awake]) {
        check();
        validate(pool);
      }
      ca.shutdown();
      await until(() => ca.shutdown() === 0 && Object.keys(leftovers()).length === 0);
      if (!fired) break;
    }
    expect(nth).toBeGreaterThan(50);
  },
  60_000,
);
