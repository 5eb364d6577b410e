// `cuda-allocator/onnxruntime`: a pool under an unmodified onnxruntime-node.
import { totalmem } from 'node:os';
import { basename, join } from 'node:path';
import { Allocator, poolOf } from './allocator.js';
import { perThread } from './binding/per-thread.js';
import { checkOptions, outOfRange, wrongType } from './common/errors.js';
import { listenForRefusals } from './observe/refusals.js';
import { defaultPool } from './pools/shared-pools.js';

/** What `require('onnxruntime-node')` or its import gives. */
interface OnnxRuntime {
  readonly env: { readonly versions: { readonly node?: string } };
  listSupportedBackends(): unknown;
}

interface SessionOptions {
  executionProviders: ({ name: 'cuda'; deviceId: number } | { name: 'cpu' })[];
  enableMemPattern: false;
  intraOpNumThreads?: 1;
  extra: { session: { use_env_allocators: '1' } };
}

const OLDEST_MINOR = 23;
const EXPECTED = 'the onnxruntime-node module';

// Sessions don't refer to their Allocator, which would close if it were dropped.
const attached = perThread('attached allocators', () => new Map<string, Allocator | undefined>());

function checkVersion(ort: OnnxRuntime): void {
  const version = ort?.env?.versions?.node;
  if (typeof version !== 'string') throw wrongType('ort', EXPECTED, ort);
  const [major, minor] = version.split('.').map(Number);
  if (major !== 1 || !(minor >= OLDEST_MINOR))
    throw outOfRange("onnxruntime-node's version", `1.${OLDEST_MINOR} or a later 1.x`, version);
}

/** Initialises the onnxruntime-node that `ort` came from, and returns the library in which to find its C API. */
function start(ort: OnnxRuntime): string {
  const addon = Object.keys(require.cache).find(
    (file) =>
      basename(file) === 'onnxruntime_binding.node' &&
      require.cache[file]?.exports.listSupportedBackends === ort.listSupportedBackends,
  );
  // The addon is in bin/napi-vN/platform/arch.
  const initialize = addon && require.cache[join(addon, '../../../../../dist/binding.js')]?.exports.initOrt;
  if (!addon || typeof initialize !== 'function') throw wrongType('ort', `${EXPECTED}, not bundled or mocked`, ort);
  // The pool is registered in ONNX Runtime's environment. onnxruntime-node must create that, and not we, as it keeps
  // the environment alive and applies `ort.env.logLevel`.
  initialize();
  // Windows finds no symbol through a library's dependencies.
  return process.platform === 'win32' ? 'onnxruntime.dll' : addon;
}

/**
 * Registers a pool, by default device 0's, with ONNX Runtime. Returns the options that make a session use it: on the
 * CUDA provider for a `cuda` pool, and on the CPU provider for a `host` pool.
 *
 * @example
 * const session = await ort.InferenceSession.create('model.onnx', attach(ort));
 */
export function attach(ort: OnnxRuntime, options?: { allocator?: Allocator }): SessionOptions {
  checkVersion(ort);
  const { allocator } = checkOptions(options, ['allocator']);
  if (allocator !== undefined && !(allocator instanceof Allocator))
    throw wrongType('allocator', 'an Allocator', allocator);
  const library = start(ort);
  const pool = allocator ? poolOf(allocator) : defaultPool(0).pool;
  pool.attachOnnxRuntime(library);
  listenForRefusals(pool);

  const { backend, device } = pool.origin;
  attached.set(`${backend} ${device}`, allocator);
  // A few CPU operators allocate inside a parallel loop, where a refusal would crash the process.
  const mayRefuseInLoop = backend === 'host' && pool.usage().limitBytes < totalmem();
  return {
    ...(mayRefuseInLoop && { intraOpNumThreads: 1 }),
    executionProviders: [backend === 'cuda' ? { name: 'cuda', deviceId: device } : { name: 'cpu' }],
    // A memory pattern is one block for a whole run, often larger than its tensors. A shape that fitted the limit on
    // its first run could then fail on its second.
    enableMemPattern: false,
    extra: { session: { use_env_allocators: '1' } },
  };
}
