/**
 * Puts a pool under an unmodified onnxruntime-node, 1.23 or later. `docs/onnxruntime.md` says how its
 * sessions then behave.
 *
 * @module cuda-allocator/onnxruntime
 */

import { basename, join } from 'node:path';
import type {} from 'onnxruntime-node';
import { Allocator, configuredPoolOf } from './allocator.js';
import type { DeviceBuffer } from './buffers/device-buffer.js';
import { checkDevice, checkOptions, outOfRange, wrongType } from './common/errors.js';
import { listenForRefusals } from './observe/refusals.js';
import { rememberAttached } from './onnxruntime/attached.js';
import { joinBackend } from './onnxruntime/backend.js';
import { checkAttachment, checkLabel, needsOneThread, optionsFor } from './onnxruntime/pool-options.js';
import type { Backend, Ort } from './onnxruntime/types.js';
import type { ConfiguredPool } from './pools/configured-pool.js';
import { defaultPool } from './pools/shared-pools.js';

// ONNX Runtime's types know only WebGPU's buffers.
declare module 'onnxruntime-node' {
  interface Tensor {
    readonly gpuBuffer: Tensor.GpuBufferType & DeviceBuffer;
  }
  interface TypedTensor<T extends Tensor.Type> {
    readonly gpuBuffer: Tensor.GpuBufferType & DeviceBuffer;
  }
  interface TensorConstructor {
    fromGpuBuffer<T extends Tensor.GpuBufferDataTypes>(
      buffer: Tensor.GpuBufferType | DeviceBuffer,
      options: { dataType?: T; dims: Tensor['dims']; download?(): Promise<Tensor.DataTypeMap[T]>; dispose?(): void },
    ): TypedTensor<T>;
  }
}

/** What `require('onnxruntime-node')` or its import gives. */
interface OnnxRuntime {
  readonly env: { readonly versions: { readonly node?: string } };
  listSupportedBackends(): unknown;
}

/** @inline */
interface SessionOptions {
  /** Names the pool. With it, `create()` merges the session's other options with the pool's, or rejects. */
  cudaAllocator: {
    /** The pool's backend. */
    backend: 'cuda' | 'host';
    /** The index of the pool's device. */
    device: number;
    /** Tells the pool from others on that device. */
    pool: number;
    /** As you gave it. */
    label?: string;
  };
  /**
   * The CUDA provider on the pool's device, or the CPU provider for a `host` pool. A spread leaves out the latter, so
   * that it cannot hide a request for the GPU.
   */
  executionProviders: ({ name: 'cuda'; deviceId: number } | { name: 'cpu' })[];
  /** Off, as a pattern can be larger than its tensors: a shape that fits the limit once could fail the next time. */
  enableMemPattern: false;
  /** Only for a `host` pool whose `limit` is below the machine's memory. */
  intraOpNumThreads?: 1;
  /** The entry that makes a session use the pool. If your own `extra` replaces it, `create()` puts it back. */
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

function choosePool(allocator: unknown, device: unknown): { configured: ConfiguredPool; allocator?: Allocator } {
  const ordinal = device === undefined ? undefined : checkDevice(device);
  if (allocator === undefined) return { configured: defaultPool(ordinal ?? 0) };
  if (!(allocator instanceof Allocator)) throw wrongType('allocator', 'an Allocator', allocator);
  const configured = configuredPoolOf(allocator);
  const own = configured.pool.origin.device;
  if (ordinal !== undefined && ordinal !== own) throw outOfRange('device', `the allocator's, ${own}`, ordinal);
  return { configured, allocator };
}

/** Another thread has registered the pool, so this one's sessions need only be seen. */
function joinOther(ort: OnnxRuntime, { cudaAllocator, intraOpNumThreads }: SessionOptions): SessionOptions {
  const name = checkAttachment(cudaAllocator);
  const { library, stock } = start(ort);
  joinBackend(ort as unknown as Ort, stock, library);
  return optionsFor(name, intraOpNumThreads === 1);
}

/**
 * Registers a pool with ONNX Runtime, and returns the options that make a session use it.
 *
 * @param ort The onnxruntime-node module.
 * @param options These three, or else what `attach` returned in another thread.
 * @param options.allocator The pool to use. Default: the default pool of `device`.
 * @param options.device The device whose default pool to use. Default: 0, or the allocator's.
 * @param options.label The model's name wherever its memory is reported. Default: its file's name, or its folder's if the
 *   file is `model.onnx` or lies in `onnx/`.
 * @throws `ERR_INVALID_STATE` if the process has loaded an older ONNX Runtime too.
 *   `ERR_ALLOCATOR_CLOSED` for a closed `allocator`. A `RangeError` for a version before 1.23,
 *   or a `TypeError` for a bundled or mocked module.
 * @example
 * const session = await ort.InferenceSession.create('model.onnx', attach(ort));
 */
export function attach(
  ort: OnnxRuntime,
  options?: { allocator?: Allocator; device?: number; label?: string } | SessionOptions,
): SessionOptions {
  checkVersion(ort);
  if (typeof options === 'object' && options !== null && 'cudaAllocator' in options) return joinOther(ort, options);
  const given = checkOptions(options, ['allocator', 'device', 'label']);
  const label = checkLabel(given.label);
  const { configured, allocator } = choosePool(given.allocator, given.device);
  const { library, stock } = start(ort);
  const { pool } = configured;
  const oneThread = needsOneThread(pool);
  pool.attachOnnxRuntime(library, oneThread);
  listenForRefusals(pool);
  rememberAttached(configured, allocator);
  joinBackend(ort as unknown as Ort, stock, library);
  return optionsFor({ ...pool.origin, pool: pool.key, label }, oneThread);
}
