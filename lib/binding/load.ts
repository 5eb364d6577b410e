// Loads the binary, once for each thread, however often the package is evaluated there.
import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';

const root = join(__dirname, '..', '..');

function load(): object {
  try {
    return require('node-gyp-build')(root);
  } catch (cause) {
    const prebuilds = join(root, 'prebuilds');
    const shipped = existsSync(prebuilds) ? readdirSync(prebuilds).sort().join(', ') : '';
    const message = [
      `cuda-allocator could not load its native binary for ${process.platform}-${process.arch}.`,
      `It looked in ${join(root, 'build', 'Release')} and ${prebuilds}, which has ${shipped || 'no binaries'}.`,
      `The loader said: ${String(cause instanceof Error ? cause.message : cause).trim()}`,
      'To fix it:',
      '- in an installed package, install a C++20 compiler, make and Python, then run `npm rebuild cuda-allocator`',
      '- in a checkout, run `npm run build`',
      '- under a bundler, mark cuda-allocator as external',
    ];
    throw Object.assign(new Error(message.join('\n'), { cause }), { code: 'ERR_DLOPEN_FAILED' });
  }
}

/**
 * Loading the binary again would give the thread a second table of buffers, which the first copy's collector and
 * `shutdown()` could not see. So the addon is remembered on a built-in module: unlike `require.cache` and
 * `globalThis`, that outlasts a hot reload and is the same in each of Jest's sandboxes.
 */
export function loadAddon(): object {
  const holder: Record<symbol, object | undefined> = require('node:diagnostics_channel');
  const key = Symbol.for(`cuda-allocator in ${root}`);
  if (!holder[key]) Object.defineProperty(holder, key, { value: load() });
  return holder[key] as object;
}
