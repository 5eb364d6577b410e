// Every code block in the README is run, in a project that has the package installed and a copy of examples/.
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { writeModel } from '../../examples/transformers/models.js';
import { BACKENDS, ROOT, run, runNode } from '../support/programs.js';

const FENCED = /^[ >]*(`{3,}|~{3,})(.*)\n([\s\S]*?)^[ >]*\1[ ]*$/gm;
const STRICT = ['--strict', '--target', 'es2022', '--module', 'node20', '--lib', 'es2023,esnext.disposable'];

const read = (file) => readFileSync(join(ROOT, file), 'utf8');
const readme = read('README.md');
const blocks = [...readme.matchAll(FENCED)].map((found) => ({
  line: readme.slice(0, found.index).split('\n').length,
  language: found[2].trim(),
  code: found[3],
}));

let project;
beforeAll(() => {
  project = mkdtempSync(join(tmpdir(), 'readme-'));
  const modules = join(project, 'node_modules');
  mkdirSync(join(modules, '.bin'), { recursive: true });
  symlinkSync(ROOT, join(modules, 'cuda-allocator'));
  for (const name of ['@huggingface', '@types', 'koffi'])
    symlinkSync(join(ROOT, 'node_modules', name), join(modules, name));
  for (const [name, file] of Object.entries(JSON.parse(read('package.json')).bin)) {
    writeFileSync(join(modules, '.bin', name), `#!/bin/sh\nexec node "${join(ROOT, file)}" "$@"\n`, { mode: 0o755 });
  }
  writeFileSync(join(project, 'package.json'), '{ "private": true }');
  cpSync(join(ROOT, 'examples'), join(project, 'examples'), { recursive: true });
  writeModel('decoder', join(project, 'chat-model'));
  writeModel('embedder', join(project, 'embedding-model'));
});
afterAll(() => rmSync(project, { recursive: true }));

async function succeeds(running) {
  const { status, stdout, stderr } = await running;
  expect(status, stdout + stderr).toBe(0);
}

async function checkScript({ line, language, code }) {
  const source = `line-${line}.m${language}`;
  writeFileSync(join(project, source), code);
  const options = [...STRICT, '--types', 'node', '--allowJs', '--checkJs', '--outDir', 'compiled'];
  const usesTransformers = code.includes('@huggingface/transformers');
  // Its own declarations don't pass a strict check.
  if (usesTransformers) options.push('--skipLibCheck');
  await succeeds(run(join(ROOT, 'node_modules/.bin/tsc'), [...options, source], { cwd: project }));
  // JavaScript runs as it is written, so that syntax which Node lacks is not compiled away.
  const program = language === 'js' ? source : `compiled/line-${line}.mjs`;
  // The CUDA provider is not installed here. test/cuda-runtime/ runs transformers.js on it.
  const backends = usesTransformers ? [BACKENDS.host] : Object.values(BACKENDS);
  for (const env of backends) await succeeds(runNode([program], { cwd: project, env }));
}

async function checkShell({ code }) {
  const commands = code
    .replace(/\s+#.*/g, '')
    .trim()
    .split(/\s*(?:&&|\n)\s*/);
  // These build the checkout and start these tests, so they cannot run in here. CI must run them instead.
  if (commands.every((command) => /^npm (ci|start|test)$/.test(command))) {
    const steps = read('.ci/run').split('\n');
    for (const command of commands) expect(steps).toContain(`step ${command}`);
    return;
  }
  // npx must fail on a wrong name, not fetch it.
  const env = { ...BACKENDS.host, npm_config_offline: 'true', npm_config_yes: 'false' };
  await succeeds(run('bash', ['-euo', 'pipefail', '-c', code], { cwd: project, env }));
}

const CHECKS = { js: checkScript, ts: checkScript, sh: checkShell };

test('all of its code is in the blocks that were found', () => {
  expect(blocks.length).toBeGreaterThan(0);
  expect(readme.replace(FENCED, '')).not.toMatch(/```|~~~|<pre|\n\n( {4}|\t)/);
});

test.each(blocks)('the $language block at line $line works', async (block) => {
  expect(Object.keys(CHECKS)).toContain(block.language);
  await CHECKS[block.language](block);
});
