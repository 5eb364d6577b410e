/**
 * For other native addons: where the C headers are, and how to reach the pools. Reading the paths loads no binary.
 *
 * @module cuda-allocator/addon
 */
import { join, relative } from 'node:path';

const root = join(__dirname, '..');

/**
 * The folder of the C and libtorch headers, relative to the working folder, for `include_dirs` in `binding.gyp`.
 *
 * @example
 * execFileSync('cc', ['-I', include_dir, '-c', 'addon.c']);
 */
export const include_dir: string = relative('.', join(root, 'native', 'include'));

// Native callers must find the environment's settings in force.
function load(): typeof import('./binding/native.js').native {
  (require('./pools/environment.js') as typeof import('./pools/environment.js')).applyEnvironment();
  return (require('./binding/native.js') as typeof import('./binding/native.js')).native;
}

/**
 * The C API's function table, as an opaque value for an addon to give to `cuda_allocator_api_from_value`. It loads the
 * binary, and applies the `CUDA_ALLOCATOR_*` environment variables.
 *
 * @example
 * myAddon.init(api());
 */
export function api(): object {
  return load().cApi();
}

/**
 * Loads the binary as {@link api} does, and returns its path, for `dlopen` or an FFI library.
 *
 * @example
 * const library = koffi.load(binaryPath());
 */
export function binaryPath(): string {
  load();
  return require('node-gyp-build').path(root);
}
