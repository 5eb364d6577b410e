/**
 * Puts a pool under an unmodified transformers.js, 4.0 or later.
 *
 * @module cuda-allocator/transformers
 */
import type { Allocator } from './allocator.js';
import { badArgument, wrongType } from './common/errors.js';
import { closeName } from './common/suggest.js';
import { SESSION_OPTION_NAMES } from './onnxruntime/settings.js';
import type { Tensor } from './onnxruntime/types.js';
import { attach as attachRuntime } from './onnxruntime.js';
import { findRuntime } from './transformers/find-runtime.js';
import { keepTensor } from './transformers/generation.js';
import { providerOf, type SessionOptions, type Sessions, sessionOptionsFor } from './transformers/sessions.js';

/** Those of ONNX Runtime's `SessionOptions` that a model in a pool takes. */
interface OwnSessionOptions {
  enableCpuMemArena?: boolean;
  enableMemPattern?: boolean;
  enableProfiling?: boolean;
  executionMode?: 'sequential' | 'parallel';
  externalData?: readonly unknown[];
  extra?: object;
  freeDimensionOverrides?: { readonly [dimension: string]: number };
  graphOptimizationLevel?: 'disabled' | 'basic' | 'extended' | 'layout' | 'all';
  interOpNumThreads?: number;
  intraOpNumThreads?: number;
  logId?: string;
  logSeverityLevel?: number;
  logVerbosityLevel?: number;
  optimizedModelFilePath?: string;
  preferredOutputLocation?: string | { readonly [output: string]: string };
  profileFilePrefix?: string;
}

/** TypeScript does not look for unknown keys in an argument whose type it infers. */
type NoUnknownSessionOptions<Own> = Own extends { session_options: infer Given }
  ? {
      session_options: {
        [Key in keyof Given as Key extends keyof OwnSessionOptions
          ? never
          : undefined extends Given[Key]
            ? never
            : Key]: never;
      };
    }
  : unknown;

/** @inline */
interface AttachOptions {
  /** The pool to use. Default: the default pool of `device`. */
  allocator?: Allocator;
  /**
   * A number is the index of the GPU whose default pool to use. Anything else is transformers.js's own `device`.
   * Default: GPU 0, or the allocator's.
   */
  device?: number | string | object;
  /** The model's name wherever its memory is reported. Default: its folder's. */
  label?: string;
  /** Your own options for ONNX Runtime, except `executionProviders`. They are merged with the pool's. Default: none. */
  session_options?: OwnSessionOptions;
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

function checkObject(value: unknown, name: string): Record<string, unknown> {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) throw wrongType(name, 'an object', value);
  return value as Record<string, unknown>;
}

/** transformers.js and ONNX Runtime ignore keys that they don't know, so a slip would go unnoticed. */
function checkSpelling(key: string, known: string[]): void {
  const meant = known.includes(key) ? undefined : closeName(key, known);
  if (meant !== undefined) throw badArgument(new TypeError(`Unknown option '${key}'. Did you mean '${meant}'?`));
}

function checkSessionOptions(given: unknown = {}): SessionOptions {
  const value = checkObject(given, 'session_options');
  const { executionProviders } = value as SessionOptions;
  if (executionProviders !== undefined)
    throw wrongType('session_options.executionProviders', 'left out, as the pool decides it', executionProviders);
  for (const key of Object.keys(value)) checkSpelling(key, SESSION_OPTION_NAMES);
  return value;
}

/**
 * Takes a model's options, and returns them with a pool's merged in, for `pipeline()` or `from_pretrained()`.
 * `docs/transformers.md` says how the model then behaves.
 *
 * @throws `MODULE_NOT_FOUND` if transformers.js and its onnxruntime-node cannot be found from the main script, the
 *   working folder or this package. A `RangeError` for a version before 4.0. Otherwise as
 *   {@link "cuda-allocator/onnxruntime"!attach | ONNX Runtime's attach} does. The load rejects with `ERR_INVALID_STATE`
 *   if it runs on another copy of ONNX Runtime, as in a bundle.
 * @example
 * const generate = await pipeline('text-generation', './my-model', attach({ dtype: 'fp16' }));
 */
export function attach<const Own extends object = object>(
  options?: Own & AttachOptions & NoUnknownSessionOptions<Own>,
): Merged<Own> {
  const { allocator, device, label, session_options, ...rest } =
    options === undefined ? NONE : checkObject(options, 'options');
  for (const key of Object.keys(rest)) checkSpelling(key, ['allocator', 'label', 'session_options']);
  const own = checkSessionOptions(session_options);
  const ort = findRuntime() as Runtime;
  const named = typeof device === 'string' || (typeof device === 'object' && device !== null);
  const attached = attachRuntime(ort, { allocator, label, device: named ? undefined : device } as { device?: number });
  const { executionProviders } = attached; // which a spread may leave out
  const pool = { ...attached, executionProviders };
  return {
    ...rest,
    // The CPU is transformers.js's default. To name it would overwrite the request in `{ device: 'cuda', ...attach() }`.
    ...(named ? { device } : providerOf(pool).name === 'cuda' && { device: 'cuda' }),
    session_options: sessionOptionsFor(ort.InferenceSession, pool, own),
  } as Merged<Own>;
}

/**
 * Keeps a cache for as long as anything refers to it: no generation, `dispose()` or scope then frees it, but only the
 * collector.
 *
 * @param cache A `DynamicCache`, or any object whose values are its tensors.
 * @returns The same object.
 * @example
 * const prefix = keep(cache);
 */
export function keep<Cache extends object>(cache: Cache): Cache {
  for (const tensor of Object.values(checkObject(cache, 'cache'))) keepTensor(Object(tensor).ort_tensor as Tensor);
  return cache;
}
