import { expect, test } from 'vitest';
import { BACKENDS, runNodeSync } from './support/programs.js';

function run(type, source) {
  const { status, stdout, stderr } = runNodeSync([`--input-type=${type}`, '-e', source], { env: BACKENDS.host });
  expect({ status, stderr }).toEqual({ status: 0, stderr: '' });
  return JSON.parse(stdout);
}

test('import and require give the same names and the same pools', () => {
  const source = `
    import { createRequire } from 'node:module';
    import * as imported from 'cuda-allocator';
    import { alloc } from 'cuda-allocator';
    const required = createRequire(process.cwd() + '/')('cuda-allocator');
    required.free(alloc(1));
    const differing = Object.keys(required).filter((name) => imported[name] !== required[name]);
    console.log(JSON.stringify({ differing, frees: imported.stats().frees }));`;
  expect(run('module', source)).toEqual({ differing: [], frees: 1 });
});

test('require loads neither the command nor the trace readers, and hides the insides', () => {
  const source = `
    require('cuda-allocator').alloc(1);
    const extra = Object.keys(require.cache).filter((file) => /dist.(cli|trace)./.test(file));
    try {
      require('cuda-allocator/dist/binding/native.js');
    } catch ({ code }) {
      console.log(JSON.stringify({ extra, code }));
    }`;
  expect(run('commonjs', source)).toEqual({ extra: [], code: 'ERR_PACKAGE_PATH_NOT_EXPORTED' });
});
