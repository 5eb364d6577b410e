// Completes a session's options as transformers.js creates it. Only then is the `device` that the user gave known.
import { basename } from 'node:path';
import { codedError } from '../common/errors.js';
import { isDevice, keepOnDevice } from '../onnxruntime/output-locations.js';
import { isCache, type Runner, watchRuns } from './generation.js';

export interface Provider {
  name: string;
  deviceId?: number;
}

export interface SessionOptions {
  executionProviders?: readonly (string | Provider)[];
  extra?: object;
  preferredOutputLocation?: unknown;
}

/** The options that put a session on a pool. */
export interface PoolOptions extends SessionOptions {
  executionProviders: readonly Provider[];
}

export interface Sessions {
  create(...args: unknown[]): Promise<Runner>;
}

// A symbol survives the spreads by which transformers.js copies its options.
const POOL = Symbol('cuda-allocator pool');
type Marked = SessionOptions & { [POOL]?: { pool: PoolOptions; extra: SessionOptions['extra'] } };

// Stands in for `extra` until `complete` replaces it, so that a runtime which we don't watch can't ignore the pool.
const UNWATCHED = {
  get session(): never {
    const message =
      'The options from attach() reached a copy of ONNX Runtime that it did not find. Install one copy of @huggingface/transformers, and keep it out of any bundle.';
    throw codedError('ERR_INVALID_STATE', message);
  },
};

const ENCODED = 'last_hidden_state';

const watched = new WeakSet<Sessions>();
let awaitingFirstUse = false;

export const providerOf = (pool: PoolOptions): Provider => pool.executionProviders[0];

function checkProviders(given: SessionOptions['executionProviders'] = [], ours: Provider): void {
  const asked = given.map((provider) => (typeof provider === 'string' ? { name: provider } : provider));
  // The devices 'auto' and 'gpu' arrive as lists of whatever the platform has, which always include WebGPU.
  const acceptable = given.includes('webgpu') ? asked : asked.slice(0, 1);
  const isOurs = ({ name, deviceId = ours.deviceId }: Provider) => name === ours.name && deviceId === ours.deviceId;
  if (acceptable.some(isOurs)) return;
  const pool =
    ours.name === 'cuda'
      ? `on GPU ${ours.deviceId}. Leave \`device\` out, or load this model without attach().`
      : 'in host memory, so the model would run on the CPU. If you expected a GPU, run `npx cuda-allocator doctor`; otherwise leave `device` out.';
  throw codedError('ERR_INVALID_ARG_VALUE', `The model asks for ${JSON.stringify(given)}, but the pool is ${pool}`);
}

function complete({ [POOL]: mark, ...given }: Marked): SessionOptions {
  const { pool, extra: attachedExtra } = mark as NonNullable<Marked[typeof POOL]>;
  const { executionProviders } = pool;
  checkProviders(given.executionProviders, providerOf(pool));
  return { ...pool, ...given, executionProviders, extra: given.extra === UNWATCHED ? attachedExtra : given.extra };
}

/** A model's sessions share their options, so `named` may have another session's outputs. */
async function createInPool(create: Sessions['create'], model: unknown, options: SessionOptions): Promise<Runner> {
  const { preferredOutputLocation: named = {} } = options;
  if (typeof named !== 'object' || named === null) return watchRuns(await create(model, options));
  const wishes = new Map(
    Object.entries(named).map(([name, place]) => [name, isDevice(place, `preferredOutputLocation['${name}']`)]),
  );
  const isEncoder = typeof model === 'string' && basename(model).startsWith('encoder_model');
  const encoded = isEncoder && wishes.get(ENCODED) !== false ? ENCODED : undefined;
  const stays = (output: string): boolean => wishes.get(output) ?? (isCache(output) || output === encoded);
  return watchRuns(await create(model, { ...options, preferredOutputLocation: keepOnDevice(stays) }), encoded);
}

function watch(sessions: Sessions): void {
  if (watched.has(sessions)) return;
  watched.add(sessions);
  const create = sessions.create.bind(sessions);
  sessions.create = async (...args) => {
    const options = args[1] as Marked | undefined;
    const wasAwaited = awaitingFirstUse;
    awaitingFirstUse = false;
    if (options?.[POOL]) return createInPool(create, args[0], complete(options));
    // Only a warning, since a program may mean to load one model outside the pool.
    if (wasAwaited) {
      process.emitWarning(
        "A model was loaded outside the pool before any had used the result of attach(). If your own session_options replaced it, give all of the model's options to attach(), as in attach({ dtype, session_options }).",
        { code: 'CUDA_ALLOCATOR_OPTIONS_UNUSED' },
      );
    }
    return create(...args);
  };
}

/**
 * Returns `session_options` for transformers.js. They name no provider, as that would override the user's `device`
 * unseen: transformers.js fills in the provider for that device, and we compare it with the pool's.
 */
export function sessionOptionsFor(sessions: Sessions, pool: PoolOptions, own: SessionOptions): object {
  watch(sessions);
  awaitingFirstUse = true;
  return { ...own, extra: UNWATCHED, [POOL]: { pool, extra: own.extra } };
}
