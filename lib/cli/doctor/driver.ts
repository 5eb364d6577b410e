// The state of the CUDA driver, and what to do about it.

import { describeDriver, type NativeDriver } from '../raw-driver.js';

export interface DriverReport {
  state: NativeDriver['state'];
  /** The newest CUDA version that it supports, such as '12.4'. */
  cudaVersion: string | null;
  /** The file that was loaded. */
  library: string | null;
  problem: string | null;
  remedy: string | null;
}

const SYSTEM_NOT_READY = 802;
const SYSTEM_DRIVER_MISMATCH = 803;
const COMPAT_NOT_SUPPORTED = 804;

export function examineDriver(): DriverReport {
  const driver = describeDriver();
  const { state, version, problem } = driver;
  return {
    state,
    cudaVersion: version > 0 ? `${Math.floor(version / 1000)}.${(version % 1000) / 10}` : null,
    library: loadedLibrary(),
    problem: problem || null,
    remedy: remedyFor(driver),
  };
}

function loadedLibrary(): string | null {
  const { sharedObjects = [] } = (process.report?.getReport() ?? {}) as { sharedObjects?: string[] };
  return sharedObjects.find((file) => /[\\/](libcuda\.so[.\d]*|nvcuda\.dll)$/i.test(file)) ?? null;
}

function remedyFor({ state, code }: NativeDriver): string | null {
  switch (state) {
    case 'ready':
      return null;
    case 'no-driver':
      return process.platform === 'darwin'
        ? 'There is no CUDA driver for macOS. Use the host backend here.'
        : "Install NVIDIA's driver; the CUDA toolkit is not needed. Start a container with `--gpus all`.";
    case 'stub-library':
      return "This is the toolkit's stub, which is only for linking. Take its `stubs` folder off LD_LIBRARY_PATH, or remove the link to it.";
    case 'no-device': {
      const visible = process.env.CUDA_VISIBLE_DEVICES;
      return visible === undefined
        ? 'Check that `nvidia-smi` lists a GPU. Start a container with `--gpus all`.'
        : `CUDA_VISIBLE_DEVICES is '${visible}'. Unset it, or name a GPU that \`nvidia-smi\` lists.`;
    }
    case 'version-mismatch':
      if (code === SYSTEM_DRIVER_MISMATCH) {
        return 'The library and the kernel module are from different drivers. Reboot after an upgrade, and take any other copy of the library off the search path.';
      }
      return code === COMPAT_NOT_SUPPORTED
        ? 'This GPU cannot use the forward-compatibility library. Remove the cuda-compat package, or upgrade the driver.'
        : 'Upgrade to a driver for CUDA 11.2 or later (version 460).';
    case 'broken':
      return code === SYSTEM_NOT_READY
        ? "Start the driver's daemons, such as nvidia-fabricmanager on a machine with NVSwitch."
        : 'Check that `nvidia-smi` works and that you may open the GPU. If not, reboot or reinstall the driver.';
  }
}
