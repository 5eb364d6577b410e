// Our backend in ONNX Runtime's registry. It gets each session that has attach()'s options, and decides who runs it.
import { perThread } from '../binding/per-thread.js';
import { DeviceSession } from './device-session.js';
import { explainMissingProvider } from './missing-provider.js';
import { loadPlainSession } from './plain-session.js';
import { parseProviders } from './settings.js';
import type { Backend, Model, Options, Ort, SessionHandler } from './types.js';

/** The registry never lets go of a name, so we cannot take 'cuda' or 'cpu'. This name goes in front of them. */
export const BACKEND_NAME = 'cuda-allocator';
/** A session that does not name the backend never gets it. */
const ONLY_BY_NAME = -1;

/** For each copy of onnxruntime-common. */
const backends = perThread('onnxruntime backends', () => new WeakMap<object, Backend>());

/** The providers behind ours. A backend gets the options through a proxy that hides those of other backends. */
function otherProviders(options: object): unknown[] {
  const own = Object.getOwnPropertyDescriptor(options, 'executionProviders');
  if (!own) return otherProviders(Object.getPrototypeOf(options));
  const providers: (string | { name: string })[] = own.value ?? own.get?.call(options);
  return providers.filter((provider) => (typeof provider === 'string' ? provider : provider.name) !== BACKEND_NAME);
}

async function load(ort: Ort, library: string, model: Model, options: Options): Promise<SessionHandler> {
  const providers = otherProviders(options);
  try {
    return options.preferredOutputLocation === undefined || options.preferredOutputLocation === null
      ? await loadPlainSession(ort, model, options, providers)
      : await DeviceSession.load({ Tensor: ort.Tensor, library, origin: parseProviders(providers) }, model, options);
  } catch (error) {
    throw explainMissingProvider(error, library);
  }
}

export function registerBackend(ort: Ort, library: string): void {
  // The registry keeps its first object. Changing that one lets a later evaluation of this package take over.
  const backend: Backend = Object.assign(backends.get(ort.InferenceSession) ?? {}, {
    init: async () => {},
    createInferenceSessionHandler: (model: Model, options: Options) => load(ort, library, model, options),
  });
  backends.set(ort.InferenceSession, backend);
  ort.registerBackend(BACKEND_NAME, backend, ONLY_BY_NAME);
}
