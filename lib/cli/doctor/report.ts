// Gathers what `doctor` finds, and decides whether a program could allocate here.

import { release } from 'node:os';
import { native } from '../../binding/native.js';
import type { Backend } from '../../index.js';
import { unknownVariables } from '../../pools/options.js';
import { givenEnvironment } from '../environment.js';
import { type DeviceReport, examineDevices } from './devices.js';
import { type DriverReport, examineDriver } from './driver.js';
import { messageOf } from './message.js';
import { examineProviders, type ProviderReport } from './provider.js';
import type { SelfTest } from './self-test.js';
import { examineSettings, givenOption, type Setting } from './settings.js';

/** What `--json` prints. */
export interface Report {
  version: string;
  node: string;
  platform: string;
  binary: string | null;
  driver: DriverReport;
  devices: DeviceReport[];
  /** Each copy of onnxruntime-node that a program in this folder would load. Empty unless the backend is `cuda`. */
  onnxruntime: ProviderReport[];
  settings: Setting[];
  warnings: string[];
  /** Where a program's allocations on the chosen device would go, or null if they would throw. */
  backend: Backend | null;
  selfTest: SelfTest | null;
}

export function examine(device: number): Report {
  // The report names the unknown variables, so the API need not warn of them too.
  for (const name of Object.keys(process.env)) {
    if (unknownVariables({ [name]: process.env[name] }).length > 0) delete process.env[name];
  }
  const { driver, devices } = examineCuda();
  const target: DeviceReport | undefined = devices[device];
  const backend = backendOf(driver, target);
  const works = backend !== 'cuda' || target.virtualMemory;
  const settings = examineSettings(works && givenOption('virtualMemory') !== false);
  return {
    version: require('../../../package.json').version,
    node: process.version,
    platform: `${process.platform}-${process.arch} ${release()}`,
    binary: Object.values(require.cache).find((loaded) => loaded?.exports === native)?.filename ?? null,
    driver,
    devices,
    onnxruntime: backend === 'cuda' ? examineProviders(device) : [],
    settings,
    warnings: unknownVariables(givenEnvironment),
    backend: settings.some(({ problem }) => problem) ? null : backend,
    selfTest: null,
  };
}

function examineCuda(): Pick<Report, 'driver' | 'devices'> {
  const driver = examineDriver();
  try {
    return { driver, devices: driver.state === 'ready' ? examineDevices() : [] };
  } catch (error) {
    const remedy = 'The driver could not list its devices. Check that `nvidia-smi` can.';
    return { driver: { ...driver, state: 'broken', problem: messageOf(error), remedy }, devices: [] };
  }
}

function backendOf({ state }: DriverReport, target: DeviceReport | undefined): Backend | null {
  const choice = givenOption('backend') ?? 'auto';
  if (choice === 'host' || (choice === 'auto' && (state === 'no-driver' || state === 'no-device'))) return 'host';
  if (!target || target.problem) return null;
  return givenOption('virtualMemory') === true && !target.virtualMemory ? null : 'cuda';
}
