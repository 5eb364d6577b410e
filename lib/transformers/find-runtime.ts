// Finds the copy of onnxruntime-node that transformers.js runs on, which a user's own import can't reach.
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join, resolve } from 'node:path';
import { codedError, outOfRange } from '../common/errors.js';

const PACKAGE = '@huggingface/transformers';
const OLDEST_MAJOR = 4;

interface Installation {
  entry: string;
  runtime: string;
}

/** The main script's real path, which the command line may give as a link, a folder or a name without its extension. */
function mainScript(): string[] {
  try {
    return [require.resolve(resolve(process.argv[1]))];
  } catch {
    return []; // as under `node -e`
  }
}

function installationSeenFrom(file: string): Installation[] {
  try {
    const entry = createRequire(file).resolve(PACKAGE);
    return [{ entry, runtime: createRequire(entry).resolve('onnxruntime-node') }];
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'MODULE_NOT_FOUND') return [];
    throw error;
  }
}

/** Loads transformers.js if need be, and returns the exports of its onnxruntime-node. */
export function findRuntime(): unknown {
  // We don't depend on transformers.js, so under pnpm or in a workspace it may be visible only from the program.
  const files = [...mainScript(), join(process.cwd(), '_'), __filename];
  const installations = files.flatMap(installationSeenFrom);
  const found = installations.find(({ runtime }) => runtime in require.cache) ?? installations[0];
  if (!found) {
    const message = `Cannot find ${PACKAGE} and its onnxruntime-node from the main script, the working folder or cuda-allocator. Install it, and keep it out of any bundle.`;
    throw codedError('MODULE_NOT_FOUND', message);
  }

  // The entry is in dist/, and the package does not export its package.json.
  const { version } = JSON.parse(readFileSync(join(found.entry, '../../package.json'), 'utf8'));
  if (!(Number.parseInt(version, 10) >= OLDEST_MAJOR))
    throw outOfRange(`${PACKAGE}'s version`, `${OLDEST_MAJOR}.0 or later`, version);
  // transformers.js turns off ONNX Runtime's telemetry and sets its log level, and must do so before it starts.
  if (!(found.runtime in require.cache)) require(found.entry);
  return require(found.runtime);
}
