// examples/train.js with the real OpenBLAS, and with test/cublas over the simulated driver.
import { beforeAll, describe, expect, test } from 'vitest';
import { skipsOpenBlas } from '../support/machine.js';
import { BACKENDS, runNode } from '../support/programs.js';

const NO_OPENBLAS = skipsOpenBlas();
const NOTHING_LEFT = { bytes: 0, pinnedBytes: 0, streams: 0, events: 0, contextRefs: 0, leakedAtContextRelease: 0 };
const QUIET_AFTER_WARM_UP = /^Driver calls for memory: [1-9]\d* in warm-up, 0 after$/m;

const train = (env) => runNode(['examples/train.js'], { env });
const lossesOf = ({ stdout }) => [...stdout.matchAll(/loss (\S+)/g)].map(([, loss]) => Number(loss));

async function trainOnSim(env, args = []) {
  const result = await runNode(['--require', './test/cublas/observe.js', 'examples/train.js', ...args], {
    env: { ...BACKENDS.cuda, SIM_DEVICES: '2', ...env },
  });
  expect(result.status, result.stderr).toBeTypeOf('number'); // not an abort by the driver
  return { ...result, ...JSON.parse(result.stdout.trim().split('\n').at(-1)) };
}

let openblas;
beforeAll(async () => {
  if (NO_OPENBLAS) return;
  openblas = await train(BACKENDS.host);
  expect(openblas.status, openblas.stderr).toBe(0); // without OpenBLAS, the message says what to install
}, 60_000);

function expectSameLosses(cublas) {
  expect(cublas.status, cublas.stderr).toBe(0);
  const expected = lossesOf(openblas);
  const ratios = lossesOf(cublas).map((loss, index) => loss / expected[index]);
  expect(ratios).toEqual(expected.map(() => expect.closeTo(1, 2)));
}

describe.skipIf(NO_OPENBLAS)('with OpenBLAS', () => {
  test('the loss falls at every report, to under a hundredth', () => {
    expect(openblas.stdout).toMatch(/^Training with OpenBLAS on host device 0/);
    const losses = lossesOf(openblas);
    expect(losses).toHaveLength(8);
    for (let index = 1; index < losses.length; index++) expect(losses[index]).toBeLessThan(losses[index - 1]);
    expect(losses.at(-1)).toBeLessThan(losses[0] / 100);
  });

  test('the driver is left alone after warm-up', () => {
    expect(openblas.stdout).toMatch(QUIET_AFTER_WARM_UP);
  });
});

describe.skipIf(NO_OPENBLAS)('with cuBLAS, against OpenBLAS', () => {
  test('the losses are the same, the driver is left alone after warm-up, and nothing is left', async () => {
    const cublas = await trainOnSim();
    expect(cublas.stdout).toMatch(/^Training with cuBLAS on cuda device 0/);
    expectSameLosses(cublas);
    expect(cublas.stdout).toMatch(QUIET_AFTER_WARM_UP);
    expect(cublas).toMatchObject({ devices: [NOTHING_LEFT, { peakBytes: 0 }], contextStack: [] });
  });

  test('the losses are the same on a second device, where uploads and results land late', async () => {
    const cublas = await trainOnSim({ SIM_COPY_MICROS: '500' }, ['--device', '1']);
    expectSameLosses(cublas);
    expect(cublas).toMatchObject({ devices: [{ peakBytes: 0, contextRefs: 0 }, NOTHING_LEFT], contextStack: [] });
  });

  test('a call that fails ends the run, by name, and nothing is left', async () => {
    const FAIL_CALL = JSON.stringify({ name: 'cuMemcpyDtoHAsync_v2', nth: 4, code: 1 });
    expect(await trainOnSim({ FAIL_CALL })).toMatchObject({
      status: 1,
      stderr: 'cublasSdgmm failed with CUBLAS_STATUS_EXECUTION_FAILED\n',
      devices: [NOTHING_LEFT, NOTHING_LEFT],
      contextStack: [],
    });
  });
});

test.each([
  ['host', /^Could not load OpenBLAS\..*apt install libopenblas0.*no-such-blas\.so/s],
  ['cuda', /^Could not load cuBLAS\..*CUDA_ALLOCATOR_BACKEND=host.*no-such-blas\.so/s],
])('on the %s backend, a missing library comes with its remedy', async (backend, message) => {
  const result = await train({ ...BACKENDS[backend], BLAS_LIBRARY: './no-such-blas.so' });
  expect(result).toEqual({ status: 1, signal: null, stdout: '', stderr: expect.stringMatching(message) });
});
