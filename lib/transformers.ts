// `cuda-allocator/transformers`: a pool under an unmodified transformers.js.
import type { Allocator } from './allocator.js';
import { checkOptions, wrongType } from './common/errors.js';
import { keepOnDevice } from './onnxruntime/output-locations.js';
import { attach as attachRuntime } from './onnxruntime.js';
import { findRuntime } from './transformers/find-runtime.js';
import { providerOf, type SessionOptions, type Sessions, sessionOptionsFor } from './transformers/sessions.js';

interface AttachOptions {
  /** The pool to use, in place of a default pool. */
  allocator?: Allocator;
  /** The index of the GPU whose default pool to use. */
  device?: number;
  /** Your own options for ONNX Runtime, which are merged with the pool's. */
  session_options?: object;
}

interface ModelOptions {
  device?: 'cuda';
  session_options: object;
}

type Runtime = Parameters<typeof attachRuntime>[0] & { InferenceSession: Sessions };

/** transformers.js feeds these outputs to the next step without reading them, and disposes of them. */
const isCache = (output: string): boolean => output.startsWith('present');

function checkSessionOptions(value: unknown = {}): SessionOptions {
  if (typeof value !== 'object' || value === null || Array.isArray(value))
    throw wrongType('session_options', 'an object', value);
  const { executionProviders } = value as SessionOptions;
  if (executionProviders !== undefined)
    throw wrongType('session_options.executionProviders', 'left out, as the pool decides it', executionProviders);
  return value;
}

/**
 * Returns the options that make `pipeline()` or `from_pretrained()` run a model in a pool, by default device 0's, and
 * keep its KV cache there. The model runs on the GPU for a `cuda` pool, and on the CPU for a `host` pool.
 *
 * @example
 * const generate = await pipeline('text-generation', './my-model', { dtype: 'fp16', ...attach() });
 */
export function attach(options?: AttachOptions): ModelOptions {
  const { session_options, ...choice } = checkOptions(options, ['allocator', 'device', 'session_options']);
  const own = checkSessionOptions(session_options);
  const ort = findRuntime() as Runtime;
  const pool = { ...attachRuntime(ort, choice as AttachOptions), preferredOutputLocation: keepOnDevice(isCache) };
  return {
    // The CPU is transformers.js's default. To name it would overwrite the request in `{ device: 'cuda', ...attach() }`.
    ...(providerOf(pool).name === 'cuda' && { device: 'cuda' }),
    session_options: sessionOptionsFor(ort.InferenceSession, pool, own),
  };
}
