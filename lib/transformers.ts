/**
 * Puts a pool under an unmodified transformers.js, 4.0 or later.
 *
 * @module cuda-allocator/transformers
 */
import type { Allocator } from './allocator.js';
import { badArgument, wrongType } from './common/errors.js';
import { closeName } from './common/suggest.js';
import { keepOnDevice } from './onnxruntime/output-locations.js';
import { attach as attachRuntime } from './onnxruntime.js';
import { findRuntime } from './transformers/find-runtime.js';
import { providerOf, type SessionOptions, type Sessions, sessionOptionsFor } from './transformers/sessions.js';

/** @inline */
interface AttachOptions {
  /** The pool to use. Default: the default pool of `device`. */
  allocator?: Allocator;
  /**
   * A number is the index of the GPU whose default pool to use. Anything else is transformers.js's own `device`.
   * Default: GPU 0, or the allocator's.
   */
  device?: number | string | object;
  /**
   * Your own options for ONNX Runtime, except `executionProviders`. They are merged with the pool's. Default: none.
   */
  session_options?: object;
}

/** @inline */
interface ModelOptions {
  /** Yours, or else `'cuda'` for a `cuda` pool. */
  device?: 'cuda';
  /**
   * Puts the model's sessions on the pool. If yours replace it, the model loads outside the pool, with the warning
   * `CUDA_ALLOCATOR_OPTIONS_UNUSED`.
   */
  session_options: object;
}

/** @inline */
type Merged<Own> = Omit<Own, keyof AttachOptions> &
  (Own extends Record<'device', string | object> ? Pick<Own, 'device'> & Omit<ModelOptions, 'device'> : ModelOptions);

const NONE: Record<string, unknown> = {};

type Runtime = Parameters<typeof attachRuntime>[0] & { InferenceSession: Sessions };

/** transformers.js feeds these outputs to the next step without reading them, and disposes of them. */
const isCache = (output: string): boolean => output.startsWith('present');

function checkObject(value: unknown, name: string): Record<string, unknown> {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) throw wrongType(name, 'an object', value);
  return value as Record<string, unknown>;
}

/** Other keys are transformers.js's, which ignores a slip for one of ours: the model would use the wrong pool. */
function checkSpelling(key: string): void {
  const meant = closeName(key, ['allocator', 'session_options']);
  if (meant !== undefined) throw badArgument(new TypeError(`Unknown option '${key}'. Did you mean '${meant}'?`));
}

function checkSessionOptions(given: unknown = {}): SessionOptions {
  const value = checkObject(given, 'session_options');
  const { executionProviders } = value as SessionOptions;
  if (executionProviders !== undefined)
    throw wrongType('session_options.executionProviders', 'left out, as the pool decides it', executionProviders);
  return value;
}

/**
 * Returns the options that make `pipeline()` or `from_pretrained()` run a model in a pool, and keep its KV cache there
 * between tokens. Give it the model's own options, and it returns them with the pool's merged in. Models loaded
 * without them run as before.
 *
 * The pool decides where the model runs, so transformers.js's own `device` can be left out. One that disagrees makes
 * the load reject with `ERR_INVALID_ARG_VALUE`.
 *
 * | transformers.js's `device` | On a `cuda` pool | On a `host` pool, as without a GPU |
 * |---|---|---|
 * | None, or `'auto'` | The GPU | The CPU |
 * | `'cuda'` or `'gpu'` | The GPU | An error |
 * | `'cpu'` | An error | The CPU |
 * | Any other | An error | An error |
 *
 * Outputs whose names start with `present` stay in the pool, and `generate` frees each as it is replaced. A cache that
 * you keep, with `return_dict_in_generate` or `past_key_values`, is yours to `dispose()`, or else the collector's. Read
 * one of its tensors with `await tensor.ort_tensor.getData()`, not `tensor.data`.
 *
 * @throws `MODULE_NOT_FOUND` if transformers.js and its onnxruntime-node cannot be found from the main script, the
 *   working folder or this package. A `RangeError` for a version before 4.0. Otherwise as
 *   {@link "cuda-allocator/onnxruntime"!attach | ONNX Runtime's attach} does. The load rejects with `ERR_INVALID_STATE`
 *   if it runs on another copy of ONNX Runtime, as in a bundle.
 * @example
 * const generate = await pipeline('text-generation', './my-model', attach({ dtype: 'fp16' }));
 */
export function attach<const Own extends object = object>(options?: Own & AttachOptions): Merged<Own> {
  const { allocator, device, session_options, ...rest } =
    options === undefined ? NONE : checkObject(options, 'options');
  for (const key of Object.keys(rest)) checkSpelling(key);
  const own = checkSessionOptions(session_options);
  const ort = findRuntime() as Runtime;
  const named = typeof device === 'string' || (typeof device === 'object' && device !== null);
  const attached = attachRuntime(ort, { allocator, device: named ? undefined : device } as { device?: number });
  const { executionProviders } = attached; // which a spread may leave out
  const pool = { ...attached, executionProviders, preferredOutputLocation: keepOnDevice(isCache) };
  return {
    ...rest,
    // The CPU is transformers.js's default. To name it would overwrite the request in `{ device: 'cuda', ...attach() }`.
    ...(named ? { device } : providerOf(pool).name === 'cuda' && { device: 'cuda' }),
    session_options: sessionOptionsFor(ort.InferenceSession, pool, own),
  } as Merged<Own>;
}
