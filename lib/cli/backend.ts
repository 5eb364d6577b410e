// Finds out what a command will run on, so that its output can say so.

import { Allocator, configure, devices } from '../index.js';
import type { AllocatorOptions } from './player.js';

/** Part of each command's JSON. */
export interface BackendInUse {
  backend: 'cuda' | 'host';
  device: number;
  deviceName: string;
  simulated: boolean;
  virtualMemory: boolean;
  fallbackReason: string | null;
}

export function findBackend(options: AllocatorOptions): BackendInUse {
  hideFallbackWarning();
  using probe = new Allocator({
    backend: options.backend,
    device: options.device,
    virtualMemory: options.virtualMemory,
    limit: '100%',
  });
  // Virtual memory may turn out not to work only when it is first used.
  probe.alloc(1);
  const { backend, device, virtualMemory, fallbackReason } = probe.stats();
  configure({ backend });
  const deviceName = devices()[device].name;
  return { backend, device, deviceName, simulated: deviceName.includes('Simulated'), virtualMemory, fallbackReason };
}

/** As `findBackend`, for a command that needs a GPU. Without one, it prints why and returns undefined. */
export function findGpu(command: string, options: AllocatorOptions): BackendInUse | undefined {
  const found = findBackend(options);
  if (found.backend === 'cuda') return found;
  console.error(`cuda-allocator: ${command} needs a GPU, and ${found.fallbackReason ?? 'the host backend was chosen'}`);
  return undefined;
}

/** The memory that a replay may use. On the host there is no bound, since a replay never touches its memory. */
export function freeBytes({ backend, device }: BackendInUse): number {
  if (backend === 'host') return Number.POSITIVE_INFINITY;
  configure({ backend });
  const info = devices()[device];
  return info.freeBytes ?? info.totalBytes;
}

export function describeBackend({ backend, device, deviceName, simulated, fallbackReason }: BackendInUse): string {
  const where =
    backend === 'host'
      ? 'host (ordinary memory, no GPU)'
      : `cuda (device ${device}, ${deviceName}${simulated ? ', on the simulated driver' : ''})`;
  return fallbackReason ? `${where}; fell back because ${fallbackReason}` : where;
}

/** Hides the warning of a fallback to the host, as a command's output already gives the backend and the reason. */
function hideFallbackWarning(): void {
  const printers = process.listeners('warning');
  process.removeAllListeners('warning').on('warning', (warning: NodeJS.ErrnoException) => {
    if (warning.code === 'CUDA_ALLOCATOR_HOST_FALLBACK') return;
    for (const print of printers) print(warning);
  });
}
