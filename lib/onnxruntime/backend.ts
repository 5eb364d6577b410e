// Decides who runs each session that has attach()'s options. Every other session goes to onnxruntime-node untouched.
import { perThread } from '../binding/per-thread.js';
import { DeviceSession } from './device-session.js';
import { explainMissingProvider, whyNoProvider } from './missing-provider.js';
import { acceptingBuffers } from './plain-session.js';
import { parseProviders } from './settings.js';
import type { Backend, Options, Ort } from './types.js';

type Create = Backend['createInferenceSessionHandler'];

/** A session that does not name the backend never gets it. */
const ONLY_BY_NAME = -1;

/** onnxruntime-node's own way to make a session, for each copy of it. */
const originals = perThread('onnxruntime backends', () => new WeakMap<Backend, Create>());

function usesPool({ extra, executionProviders }: Options): boolean {
  const [first = 'cpu'] = executionProviders as (string | { name: string })[];
  const flag = (extra as { session?: Options } | undefined)?.session?.use_env_allocators;
  return flag !== undefined && ['cpu', 'cuda'].includes(typeof first === 'string' ? first : first.name);
}

/** Where onnxruntime-node knows no 'cuda', ONNX Runtime would only say that the name was not found. */
function explainAbsentCuda(ort: Ort, library: string): void {
  if (ort.listSupportedBackends().some(({ name }) => name === 'cuda')) return;
  const refuse = (): Promise<never> => Promise.reject(new Error(whyNoProvider(library)));
  ort.registerBackend('cuda', { init: refuse, createInferenceSessionHandler: refuse }, ONLY_BY_NAME);
}

/**
 * ONNX Runtime's registry never lets go of 'cpu' or 'cuda', and a name of our own would change `executionProviders`
 * for the programs that read it. So the backend that is registered under those names asks us first.
 */
export function joinBackend(ort: Ort, backend: Backend, library: string): void {
  if (!originals.has(backend)) {
    originals.set(backend, backend.createInferenceSessionHandler.bind(backend));
    explainAbsentCuda(ort, library);
  }
  const original = originals.get(backend) as Create;
  backend.createInferenceSessionHandler = async (model, options) => {
    if (!usesPool(options)) return original(model, options);
    try {
      if (options.preferredOutputLocation === undefined || options.preferredOutputLocation === null)
        return acceptingBuffers(ort, await original(model, options));
      const origin = parseProviders(options.executionProviders as unknown[]);
      return await DeviceSession.load({ Tensor: ort.Tensor, library, origin }, model, options);
    } catch (error) {
      throw explainMissingProvider(error, library);
    }
  };
}
