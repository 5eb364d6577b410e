// Takes over each session that has attach()'s options. Every other session goes to onnxruntime-node untouched.
import { perThread } from '../binding/per-thread.js';
import { defaultLabel } from './label.js';
import { explainMissingProvider, whyNoProvider } from './missing-provider.js';
import { optionsOnPool } from './pool-options.js';
import { Session } from './session.js';
import type { Backend, Ort } from './types.js';

type Create = Backend['createInferenceSessionHandler'];

/** A session that does not name the backend never gets it. */
const ONLY_BY_NAME = -1;

/** onnxruntime-node's own way to make a session, for each copy of it. */
const originals = perThread('onnxruntime backends', () => new WeakMap<Backend, Create>());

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
  backend.createInferenceSessionHandler = async (model, given) => {
    const pooled = optionsOnPool(given);
    if (!pooled) return original(model, given);
    try {
      const { name, label = defaultLabel(model), options } = pooled;
      return await Session.load({ Tensor: ort.Tensor, library, name, label }, model, options);
    } catch (error) {
      throw explainMissingProvider(error, library);
    }
  };
}
