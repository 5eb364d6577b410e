// A temporary trace file, removed when the test file ends.
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll } from 'vitest';

const { readTrace } = createRequire(import.meta.url)('../../dist/cli/trace/read.js');

/** `read(content, options)` saves the content as `file`, and reads that as a trace. */
export function traceFile(name = 'trace') {
  const folder = mkdtempSync(join(tmpdir(), 'trace-'));
  const file = join(folder, name);
  afterAll(() => rmSync(folder, { recursive: true }));
  const read = (content, options) => {
    writeFileSync(file, content);
    return readTrace(file, options);
  };
  return { folder, file, read };
}
