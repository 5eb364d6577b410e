// Checks the tests: plants one bug at a time in a copy of the checkout, and expects the suite to fail each time.
// Usage: node scripts/plant-bugs.js [WORD], for the bugs whose names have that word.
const { execFileSync, spawnSync } = require('node:child_process');
const { cpSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const { BUGS, locate } = require('./planted-bugs.js');

// It would fail for any planted bug, as the right code is then missing.
const CHECK_OF_THIS_LIST = 'test/engine/planted-bugs.test.mjs';

const root = join(__dirname, '..');
const copy = mkdtempSync(join(tmpdir(), 'planted-'));
process.on('exit', () => rmSync(copy, { recursive: true, force: true }));
for (const file of execFileSync('git', ['ls-files'], { cwd: root, encoding: 'utf8' }).trim().split('\n')) {
  cpSync(join(root, file), join(copy, file));
}
symlinkSync(join(root, 'node_modules'), join(copy, 'node_modules'));

/** @type {() => unknown} */
const build = () => execFileSync('npm', ['run', 'build'], { cwd: copy, stdio: 'pipe' });

/** Returns the first test that fails, if one does. @type {(...filters: string[]) => string | undefined} */
function firstFailure(...filters) {
  const { status, stderr } = spawnSync(
    join('node_modules', '.bin', 'vitest'),
    ['run', '--bail=1', '--exclude', CHECK_OF_THIS_LIST, ...filters],
    {
      cwd: copy,
      encoding: 'utf8',
      env: { ...process.env, NO_COLOR: '1' },
      maxBuffer: 2 ** 28,
    },
  );
  return status === 0 ? undefined : (stderr.match(/(?:FAIL |simulated driver: ).*/)?.[0] ?? 'a test process died');
}

build();
const already = firstFailure();
if (already) throw new Error(`The suite fails with no bug planted: ${already}`);
for (const { name, right, wrong, caughtBy } of BUGS.filter(({ name }) => name.includes(process.argv[2] ?? ''))) {
  const { path, source, pattern } = locate(copy, right);
  writeFileSync(path, source.replace(pattern, wrong));
  build();
  const failure = firstFailure(caughtBy) ?? firstFailure();
  writeFileSync(path, source);
  console.log(failure ? `caught: ${name}\n  ${failure}` : `MISSED: ${name}`);
  if (!failure) process.exitCode = 1;
}
