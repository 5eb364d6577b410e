// `cuda-allocator/onnxruntime`: a pool under an unmodified onnxruntime-node.
import { totalmem } from 'node:os';
import { basename, join } from 'node:path';
import { Allocator, configuredPoolOf } from './allocator.js';
import { checkDevice, checkOptions, outOfRange, wrongType } from './common/errors.js';
import { listenForRefusals } from './observe/refusals.js';
import { rememberAttached } from './onnxruntime/attached.js';
import { joinBackend } from './onnxruntime/backend.js';
import type { Backend, Ort } from './onnxruntime/types.js';
import type { ConfiguredPool } from './pools/configured-pool.js';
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

function checkVersion(ort: OnnxRuntime): void {
  const version = ort?.env?.versions?.node;
  if (typeof version !== 'string') throw wrongType('ort', EXPECTED, ort);
  const [major, minor] = version.split('.').map(Number);
  if (major !== 1 || !(minor >= OLDEST_MINOR))
    throw outOfRange("onnxruntime-node's version", `1.${OLDEST_MINOR} or a later 1.x`, version);
}

/** Initialises the onnxruntime-node that `ort` came from, and returns its backend and the library with its C API. */
function start(ort: OnnxRuntime): { library: string; stock: Backend } {
  const addon = Object.keys(require.cache).find(
    (file) =>
      basename(file) === 'onnxruntime_binding.node' &&
      require.cache[file]?.exports.listSupportedBackends === ort.listSupportedBackends,
  );
  // The addon is in bin/napi-vN/platform/arch.
  const loaded = (name: string) => addon && require.cache[join(addon, '../../../../../dist', name)]?.exports;
  const [initialize, stock] = [loaded('binding.js')?.initOrt, loaded('backend.js')?.onnxruntimeBackend];
  if (!addon || !stock || typeof initialize !== 'function')
    throw wrongType('ort', `${EXPECTED}, not bundled or mocked`, ort);
  // The pool is registered in ONNX Runtime's environment. onnxruntime-node must create that, and not we, as it keeps
  // the environment alive and applies `ort.env.logLevel`.
  initialize();
  // Windows finds no symbol through a library's dependencies.
  return { library: process.platform === 'win32' ? 'onnxruntime.dll' : addon, stock };
}

function choosePool(options: unknown): { configured: ConfiguredPool; allocator?: Allocator } {
  const { allocator, device } = checkOptions(options, ['allocator', 'device']);
  const ordinal = device === undefined ? undefined : checkDevice(device);
  if (allocator === undefined) return { configured: defaultPool(ordinal ?? 0) };
  if (!(allocator instanceof Allocator)) throw wrongType('allocator', 'an Allocator', allocator);
  const configured = configuredPoolOf(allocator);
  const own = configured.pool.origin.device;
  if (ordinal !== undefined && ordinal !== own) throw outOfRange('device', `the allocator's, ${own}`, ordinal);
  return { configured, allocator };
}

/**
 * Registers a pool with ONNX Runtime: an Allocator, or else the default pool of `device`, by default 0. Returns the
 * options that make a session use it: on the CUDA provider for a `cuda` pool, and on the CPU provider for a `host` pool.
 *
 * @example
 * const session = await ort.InferenceSession.create('model.onnx', attach(ort));
 * @example
 * // The output `present` stays on GPU 1, as a Tensor whose `gpuBuffer` is a DeviceBuffer.
 * const options = { ...attach(ort, { device: 1 }), preferredOutputLocation: { present: 'gpu-buffer' } };
 */
export function attach(ort: OnnxRuntime, options?: { allocator?: Allocator; device?: number }): SessionOptions {
  checkVersion(ort);
  const { configured, allocator } = choosePool(options);
  const { library, stock } = start(ort);
  const { pool } = configured;
  pool.attachOnnxRuntime(library);
  listenForRefusals(pool);
  rememberAttached(configured, allocator);
  joinBackend(ort as unknown as Ort, stock, library);

  const { backend, device } = pool.origin;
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
