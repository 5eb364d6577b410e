/**
 * Puts a pool under an unmodified onnxruntime-node, 1.23 or later.
 *
 * ## Tensors on the device
 *
 * Add `preferredOutputLocation` to the options from {@link attach}, and tensors can stay on the device. It is
 * `'gpu-buffer'` or `'cpu'` for all outputs, or an object with one of those for each output that it names. Such a
 * session loads and runs on a thread of its own, one run at a time.
 *
 * An **output** on the device is an ordinary `ort.Tensor`, of type `float32`, `float16`, `int32`, `int64`, `uint32`,
 * `uint8`, `bool`, `int4` or `uint4`.
 *
 * | Member | Meaning |
 * |---|---|
 * | `gpuBuffer` | A `DeviceBuffer` on the default stream. It outlives its session, and a `scope` around the run frees it. |
 * | `await getData()` | Downloads it. It is then a CPU tensor, so feeding it uploads it again. `getData(true)` also frees the buffer. |
 * | `dispose()` | Frees the buffer. Otherwise the collector does. |
 *
 * `ort.Tensor.fromGpuBuffer` makes an **input** of any `DeviceBuffer` on the session's device; in TypeScript, pass
 * `buffer as never`. A view that does not start at a multiple of 256 bytes is copied first. The run follows the work
 * already queued on the buffer's stream. A CPU tensor is copied at the call, and may be changed at once. A session
 * without `preferredOutputLocation` takes buffers too, but downloads them first.
 *
 * | If, during a run, you | then |
 * |---|---|
 * | free or drop an input, or call `shutdown()` or `close()` | The run keeps that memory until it ends. |
 * | write to an input, or `resize` or `transfer` it | It throws `ERR_INVALID_STATE`. |
 * | call `release()`, or the allocator's `sleep()` | It waits for the runs that have begun. Later ones reject with `ERR_INVALID_STATE`. |
 * | call `compact()` | The run's memory is not moved. |
 * | end the worker or the process | The run stops after its current operator. A load is waited for. |
 *
 * Such a session honours only the options below. Any other is a `TypeError` that names it. So are another provider, a
 * tensor in `fetches`, and a model that takes or gives strings, sequences or maps.
 *
 * | For | Honoured |
 * |---|---|
 * | A session | `enableCpuMemArena`, `enableMemPattern`, `enableProfiling`, `executionMode`, `externalData` (as `{ path, data }` with bytes), `extra`, `freeDimensionOverrides`, `graphOptimizationLevel`, `interOpNumThreads`, `intraOpNumThreads`, `logId`, `logSeverityLevel`, `logVerbosityLevel`, `optimizedModelFilePath`, `profileFilePrefix` |
 * | A run | `extra`, `logSeverityLevel`, `logVerbosityLevel`, `tag` |
 *
 * ## Errors of a session
 *
 * When memory runs out, `create()` or `run()` rejects, and the session still works. Each failed attempt counts in
 * `stats().ooms`, and is published on the channel `cuda-allocator:out-of-memory`.
 *
 * - With `preferredOutputLocation`, the collector and `onPressure` get their turn, and the work is tried again if they
 *   freed something. Otherwise it rejects with `ERR_OUT_OF_MEMORY`.
 * - Without it, neither is called. The error's message ends in `std::bad_alloc` (`bad allocation` on
 *   Windows).
 *
 * Where the CUDA provider is absent, `create()` rejects and says what to do. On Linux x64 the code is
 * `ERR_CUDA_UNAVAILABLE`.
 *
 * @module cuda-allocator/onnxruntime
 */

import { basename, join } from 'node:path';
import { Allocator, configuredPoolOf } from './allocator.js';
import { checkDevice, checkOptions, outOfRange, wrongType } from './common/errors.js';
import { listenForRefusals } from './observe/refusals.js';
import { rememberAttached } from './onnxruntime/attached.js';
import { joinBackend } from './onnxruntime/backend.js';
import { needsOneThread, optionsFor } from './onnxruntime/pool-options.js';
import type { Backend, Ort } from './onnxruntime/types.js';
import type { ConfiguredPool } from './pools/configured-pool.js';
import { defaultPool } from './pools/shared-pools.js';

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
  };
  /**
   * The CUDA provider on the pool's device, or the CPU provider for a `host` pool. A spread leaves out the latter, so
   * that it cannot hide a request for the GPU.
   */
  executionProviders: ({ name: 'cuda'; deviceId: number } | { name: 'cpu' })[];
  /** Off, as a pattern can be larger than its tensors: a shape that fits the limit once could fail the next time. */
  enableMemPattern: false;
  /**
   * Only for a `host` pool whose `limit` is below the machine's memory. A session with more threads fails only once it
   * is safe to, and until then goes beyond the limit. Override it with 0 to accept that.
   */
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

/** Another thread has registered the pool, so this one's sessions need only be seen. */
function joinOther(ort: OnnxRuntime, { cudaAllocator, intraOpNumThreads }: SessionOptions): SessionOptions {
  const { backend, device } = checkOptions(cudaAllocator, ['backend', 'device'], 'cudaAllocator');
  if (backend !== 'cuda' && backend !== 'host') throw wrongType('cudaAllocator', 'as attach() returned it', backend);
  const { library, stock } = start(ort);
  joinBackend(ort as unknown as Ort, stock, library);
  return optionsFor({ backend, device: checkDevice(device) }, intraOpNumThreads === 1);
}

/**
 * Registers a pool with ONNX Runtime, and returns the options that make a session use it. Spread them into your own.
 * Other sessions are untouched. If your `executionProviders` leave out the pool's, `create()` rejects with
 * `ERR_INVALID_ARG_VALUE`.
 *
 * Call it as often as you like, in any thread. Make the first call before any session starts to load, and set
 * `ort.env.logLevel` before that.
 *
 * ONNX Runtime holds one pool for each device:
 *
 * | If you | then |
 * |---|---|
 * | drop the `Allocator` | It stays open. |
 * | close it, or end the worker that made it | Sessions keep what they hold. They go on in a pool with no cache and no stats, which has the same limit to itself. |
 * | then attach another pool for the device | Every session moves to the new one. |
 * | call `freeAll()` or `shutdown()` | Sessions keep what they hold, and `shutdown()` counts it. They go on in the default pool if that was theirs. |
 * | change the default pool's `backend` | Sessions keep their kind of memory, as after `close()`. |
 *
 * @param ort The onnxruntime-node module.
 * @param options These two, or else what `attach` returned in another thread. That is how a worker's sessions use
 *   another thread's `Allocator`, whose `sleep()` then waits for their runs.
 * @param options.allocator The pool to use. Default: the default pool of `device`.
 * @param options.device The device whose default pool to use. Default: 0, or the allocator's.
 * @throws `ERR_INVALID_STATE` while another pool for the device is attached and open, or if the process has loaded an
 *   older ONNX Runtime too. `ERR_ALLOCATOR_CLOSED` for a closed `allocator`. A `RangeError` for a version before 1.23,
 *   or a `TypeError` for a bundled or mocked module.
 * @example
 * const session = await ort.InferenceSession.create('model.onnx', attach(ort));
 * @example
 * // The output `present` stays on GPU 1, as a Tensor whose `gpuBuffer` is a DeviceBuffer.
 * const options = { ...attach(ort, { device: 1 }), preferredOutputLocation: { present: 'gpu-buffer' } };
 */
export function attach(
  ort: OnnxRuntime,
  options?: { allocator?: Allocator; device?: number } | SessionOptions,
): SessionOptions {
  checkVersion(ort);
  if (typeof options === 'object' && options !== null && 'cudaAllocator' in options) return joinOther(ort, options);
  const { configured, allocator } = choosePool(options);
  const { library, stock } = start(ort);
  const { pool } = configured;
  const oneThread = needsOneThread(pool);
  pool.attachOnnxRuntime(library, oneThread);
  listenForRefusals(pool);
  rememberAttached(configured, allocator);
  joinBackend(ort as unknown as Ort, stock, library);
  return optionsFor(pool.origin, oneThread);
}
