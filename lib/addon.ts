// For other native addons: where the C header is, and the way to the pools. Reading the paths loads no binary.
import { join, relative } from 'node:path';

const root = join(__dirname, '..');
const headers = join(root, 'native', 'include');

/** The folder of `cuda_allocator.h`, relative to the working folder, for `include_dirs` in `binding.gyp`. */
export const include_dir: string = relative('.', headers);

/** The same folder, absolute and in double quotes. */
export const include: string = `"${headers}"`;

// Native callers must find the environment's settings in force.
function load(): typeof import('./binding/native.js').native {
  (require('./pools/environment.js') as typeof import('./pools/environment.js')).applyEnvironment();
  return (require('./binding/native.js') as typeof import('./binding/native.js')).native;
}

/** The function table, as a value for an addon to give to `cuda_allocator_api_from_value`. */
export function api(): object {
  return load().cApi();
}

/** Loads the binary and returns its path, for `dlopen` or an FFI library. */
export function binaryPath(): string {
  load();
  return require('node-gyp-build').path(root);
}
