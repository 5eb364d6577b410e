// The layer check of `npm run lint`, on small trees with one mistake planted.
import { spawnSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';

const ROOT = dirname(createRequire(import.meta.url).resolve('cuda-allocator/package.json'));

/** @type {(planted: Record<string, string>) => { status: number | null, stderr: string }} */
function checkWith(planted) {
  const tree = mkdtempSync(join(tmpdir(), 'layers-'));
  onTestFinished(() => rmSync(tree, { recursive: true }));
  for (const top of ['lib', 'native']) mkdirSync(join(tree, top));
  for (const [file, line] of Object.entries(planted)) {
    mkdirSync(dirname(join(tree, file)), { recursive: true });
    writeFileSync(join(tree, file), `${line}\n`);
  }
  const { status, stderr } = spawnSync(process.execPath, [join(ROOT, 'scripts/check-layers.js'), tree], {
    encoding: 'utf8',
  });
  return { status, stderr };
}

test('an import and an include that point down pass', () => {
  const planted = {
    'lib/pools/a.ts': "import '../common/b.js';",
    'native/core/a.h': '#include "backend/b.h"',
    'lib/common/b.ts': '',
    'native/backend/b.h': '',
  };
  expect(checkWith(planted)).toEqual({ status: 0, stderr: '' });
});

test.each([
  ['an import', "import { a } from './a.js';"],
  ['a type import', "import type {\n  A,\n} from './a.js';"],
  ['a re-export', "export * from './a.js';"],
  ['a lazy require', "const load = () => require('./a.js');"],
  ['a dynamic import', "const load = () => import('./a.js');"],
])('a cycle closed by %s fails', (_, line) => {
  expect(checkWith({ 'lib/pools/a.ts': "import './b.js';", 'lib/pools/b.ts': line })).toEqual({
    status: 1,
    stderr: 'Cycle: lib/pools/a.ts -> lib/pools/b.ts -> lib/pools/a.ts\n',
  });
});

test('a cycle of includes fails', () => {
  expect(checkWith({ 'native/core/a.h': '#include "core/b.h"', 'native/core/b.h': '#include "a.h"' })).toEqual({
    status: 1,
    stderr: 'Cycle: native/core/a.h -> native/core/b.h -> native/core/a.h\n',
  });
});

test.each([
  ['lib/pools/a.ts', 'lib/buffers/b.ts', "import type { B } from '../buffers/b.js';"],
  ['lib/a.ts', 'lib/cli/b.ts', "require('./cli/b.js');"],
  ['lib/a.ts', 'lib/index.ts', "import './index.js';"],
  ['native/core/a.cpp', 'native/runtime/b.h', '#include "runtime/b.h"'],
  ['native/core/blocks/a.h', 'native/core/b.h', '#include "../b.h"'],
  ['native/c_api/a.cpp', 'native/onnxruntime/b.h', '#include <onnxruntime/b.h>'],
])('%s may not use %s', (file, target, line) => {
  const { status, stderr } = checkWith({ [file]: line, [target]: '' });
  expect(status).toBe(1);
  expect(stderr).toContain(`${file} uses ${target}, but`);
});

test('a folder that the table lacks fails', () => {
  expect(checkWith({ 'lib/extra/a.ts': '' })).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('lib/extra/a.ts is in no layer'),
  });
});
