// The public header, compiled as its users' builds would. test/package/addon.sh builds and runs a whole addon with it.
import { createRequire } from 'node:module';
import { describe, expect, test } from 'vitest';
import { run } from '../support/programs.js';

const require = createRequire(import.meta.url);
const FOLDERS = [require('cuda-allocator/addon').include_dir, require('node-api-headers').include_dir];
const STRICT = ['-fsyntax-only', '-pedantic', '-Wall', '-Wextra', '-Werror', ...FOLDERS.map((folder) => `-I${folder}`)];

const USES_TABLE = 'int use(void) { return cuda_allocator_get_api(CUDA_ALLOCATOR_API_VERSION) != NULL; }';
const USES_VALUE =
  'int use(napi_env env, napi_value value) { return cuda_allocator_api_from_value(env, value) != NULL; }';

describe.each([
  ['C', ['cc', '-xc', '-std=c99']],
  ['C++', ['c++', '-xc++', '-std=c++11']],
])('in %s', (_, [compiler, ...language]) => {
  test.each([
    ['cuda_allocator.h', [], USES_TABLE],
    ['cuda_allocator.h', ['-DNAPI_VERSION=8'], USES_TABLE],
    ['cuda_allocator.h node_api.h', [], USES_TABLE],
    ['cuda_allocator.h node_api.h', ['-DNAPI_VERSION=8'], USES_TABLE],
    ['node_api.h cuda_allocator.h', ['-DNAPI_VERSION=7'], USES_TABLE],
    ['node_api.h cuda_allocator.h', [], USES_VALUE],
    ['node_api.h cuda_allocator.h', ['-DNAPI_VERSION=8'], USES_VALUE],
    ['js_native_api.h cuda_allocator.h', [], USES_VALUE],
  ])('a file that includes %s compiles with the flags %j', async (headers, flags, code) => {
    const compiling = run(compiler, [...language, ...STRICT, ...flags, '-']);
    compiling.child.stdin.end([...headers.split(' ').map((name) => `#include <${name}>`), code, ''].join('\n'));
    expect(await compiling).toMatchObject({ status: 0, stderr: '' });
  });
});
