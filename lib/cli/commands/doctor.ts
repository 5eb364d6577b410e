// `cuda-allocator doctor`: what the allocator finds on this machine, and whether it works there.

import { variableOf } from '../../pools/options.js';
import { type Command, type FlagValues, JSON_FLAG, UsageError, wholeNumberFlag } from '../command.js';
import { formatReport } from '../doctor/format.js';
import { examine } from '../doctor/report.js';
import { selfTest } from '../doctor/self-test.js';
import { ignoreEnvironment } from '../environment.js';
import { withProgress } from '../progress.js';

export const doctor: Command = {
  description:
    'Shows the binary in use, the driver, the devices and the settings, and what to do about any problem.\nIt fails if an allocation would.',
  flags: {
    'self-test': { help: 'Also check the allocator on the GPU, with kernels that verify its memory' },
    device: { value: 'N', help: 'The GPU that the verdict and the self-test are about (default: 0)' },
    ...JSON_FLAG,
  },
  run,
};

async function run(flags: FlagValues): Promise<number> {
  const device = wholeNumberFlag(flags, 'device') ?? 0;
  // The settings are reported and not applied, so that a bad one cannot stop the examination.
  ignoreEnvironment();
  delete process.env[variableOf('backend')];

  const report = examine(device);
  const count = report.devices.length;
  if (device >= count && report.driver.state === 'ready') {
    throw new UsageError(`expected --device to be below ${count}, received ${device}`);
  }
  if (flags['self-test']) {
    const target = report.devices[device];
    report.selfTest =
      target && !target.problem
        ? await withProgress((show) => selfTest(target, show))
        : { device, passed: false, checks: [] };
  }
  console.log(flags.json ? JSON.stringify(report, null, 2) : formatReport(report));
  return report.backend === null || report.selfTest?.passed === false ? 1 : 0;
}
