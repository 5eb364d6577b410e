// Whether the onnxruntime-node of the program in this folder could put a model on the GPU.

import { spawnSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { diagnose, hasProvider } from '../../onnxruntime/missing-provider.js';

export interface ProviderReport {
  /** The folder of one copy of onnxruntime-node. */
  path: string;
  version: string;
  problem: string | null;
}

const SECONDS = 60;

/** The file that each name leads to from the one before. */
function resolveThrough(...names: string[]): string[] {
  try {
    return [names.reduce((from, name) => createRequire(from).resolve(name), join(process.cwd(), '_'))];
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'MODULE_NOT_FOUND') return [];
    throw error;
  }
}

/** In a process of its own, as two versions cannot share one, and a bad library can crash it. */
function problemOf(path: string, device: number): string | null {
  const [napi] = readdirSync(join(path, 'bin'));
  const library = join(path, 'bin', napi, process.platform, process.arch, 'onnxruntime_binding.node');
  if (!hasProvider(library)) return diagnose(library);
  const args = [join(__dirname, 'load-model.js'), path, String(device)];
  const { status, signal, stdout } = spawnSync(process.execPath, args, { encoding: 'utf8', timeout: SECONDS * 1000 });
  return status === 0 ? null : stdout.trim() || `Loading a model ended with ${signal ?? `status ${status}`}.`;
}

/** The program's own copy, and that of transformers.js. */
export function examineProviders(device: number): ProviderReport[] {
  const entries = [
    ...resolveThrough('onnxruntime-node'),
    ...resolveThrough('@huggingface/transformers', 'onnxruntime-node'),
  ];
  return [...new Set(entries)].map((entry) => {
    const path = join(entry, '../..'); // it is in dist/
    return { path, version: require(join(path, 'package.json')).version, problem: problemOf(path, device) };
  });
}
