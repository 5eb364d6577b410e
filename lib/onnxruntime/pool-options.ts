// The options that put a session on a pool. A spread keeps only one of two keys of the same name, so attach() returns a
// key of its own, and the rest is merged with the program's options when the session is created.
import type { Origin, PoolName } from '../binding/native.js';
import { checkDevice, checkInteger, checkOptions, codedError, wrongType } from '../common/errors.js';
import { hostBytes } from '../pools/environment.js';
import type { Pool } from '../pools/pool.js';
import { attachedPool } from './attached.js';
import type { Options } from './types.js';

type Provider = { name: 'cuda'; deviceId: number } | { name: 'cpu' };
type GivenProvider = string | { name: string; deviceId?: number };

/** What `attach` puts under the key `cudaAllocator`. */
type Attachment = Required<PoolName> & { label?: string };

interface PoolOptions {
  cudaAllocator: Attachment;
  executionProviders: Provider[];
  enableMemPattern: false;
  intraOpNumThreads?: 1;
  extra: { session: { use_env_allocators: '1' } };
}

export interface PooledSession {
  name: PoolName;
  label?: string;
  options: Options;
}

const providerOf = ({ backend, device }: Origin): Provider =>
  backend === 'cuda' ? { name: 'cuda', deviceId: device } : { name: 'cpu' };

/** A session with several threads overruns a host pool's limit before it fails (see native/onnxruntime/work.h). */
export function needsOneThread(pool: Pool | undefined): boolean {
  // usage() comes first, as it opens the pool, which decides its backend.
  return pool !== undefined && pool.usage().limitBytes < hostBytes() && pool.origin.backend === 'host';
}

export function optionsFor({ backend, device, pool, label }: Attachment, oneThread: boolean): PoolOptions {
  const options: PoolOptions = {
    cudaAllocator: { backend, device, pool, ...(label !== undefined && { label }) },
    executionProviders: [providerOf({ backend, device })],
    enableMemPattern: false,
    ...(oneThread && { intraOpNumThreads: 1 }),
    extra: { session: { use_env_allocators: '1' } },
  };
  // The CPU is the default anyway, and a spread of it would hide a request for the GPU.
  return Object.defineProperty(options, 'executionProviders', { enumerable: backend === 'cuda' });
}

const asObject = (provider: GivenProvider): Exclude<GivenProvider, string> =>
  typeof provider === 'string' ? { name: provider } : provider;

function mergeProviders(given: GivenProvider[], origin: Origin): GivenProvider[] {
  const ours = providerOf(origin);
  if (given.length === 0) return [ours];
  const providers = given.map(asObject);
  const isOurs = ({ name, deviceId = origin.device }: { name: string; deviceId?: number }): boolean =>
    name === ours.name && (name === 'cpu' || deviceId === origin.device);
  // The CPU takes every operator, so a provider behind it gets none.
  const first = providers.find(({ name }) => name === ours.name || name === 'cpu');
  if (!first || !isOurs(first)) {
    const pool =
      origin.backend === 'cuda'
        ? `on GPU ${origin.device}. Leave executionProviders out, or create this session without attach().`
        : 'in host memory, so the model would run on the CPU. If you expected a GPU, run `npx cuda-allocator doctor`.';
    const names = providers.map(({ name, deviceId }) => (deviceId === undefined ? name : `${name}:${deviceId}`));
    throw codedError('ERR_INVALID_ARG_VALUE', `The session asks for ${names.join(', ')}, but the pool is ${pool}`);
  }
  return providers.flatMap((provider) => {
    if (provider === first) return { ...provider, ...ours };
    return provider.name === 'cuda' ? [] : provider; // it would allocate outside the pool
  });
}

function mergeExtra(given: unknown = {}): Options {
  const isObject = (value: unknown): value is Options => typeof value === 'object' && value !== null;
  if (given !== null && !isObject(given)) throw wrongType('extra', 'an object', given);
  const { session = {}, 'session.use_env_allocators': dotted = '1', ...rest } = given ?? {};
  if (!isObject(session)) throw wrongType('extra.session', 'an object', session);
  for (const flag of [dotted, session.use_env_allocators ?? '1']) {
    if (flag !== '1')
      throw wrongType('extra.session.use_env_allocators', "'1', which puts the session on the pool", flag);
  }
  return { ...rest, session: { ...session, use_env_allocators: '1' } };
}

export function checkLabel(label: unknown): string | undefined {
  if (label === undefined || (typeof label === 'string' && label !== '')) return label;
  throw wrongType('label', 'a string that is not empty', label);
}

export function checkAttachment(value: unknown): Attachment {
  const { backend, device, pool, label } = checkOptions(value, ['backend', 'device', 'pool', 'label'], 'cudaAllocator');
  if (backend !== 'cuda' && backend !== 'host') throw wrongType('cudaAllocator', 'as attach() returned it', backend);
  return {
    backend,
    device: checkDevice(device),
    pool: checkInteger(pool, 'cudaAllocator.pool', 0, 2 ** 31 - 1),
    label: checkLabel(label),
  };
}

/** The device of a session that has only ONNX Runtime's own entry, as when the program picked from attach()'s options. */
function originByEntry({ extra }: Options, providers: GivenProvider[]): Origin | undefined {
  if ((extra as { session?: Options } | undefined)?.session?.use_env_allocators !== '1') return undefined;
  const { name, deviceId = 0 } = asObject(providers[0] ?? 'cpu');
  if (name === 'cuda') return { backend: 'cuda', device: deviceId };
  return name === 'cpu' ? { backend: 'host', device: 0 } : undefined;
}

/** Undefined for a session that is none of ours. */
export function optionsOnPool(given: Options): PooledSession | undefined {
  const providers = (given.executionProviders ?? []) as GivenProvider[];
  const attachment = given.cudaAllocator ? checkAttachment(given.cudaAllocator) : undefined;
  const origin = attachment ?? originByEntry(given, providers);
  if (!origin) return undefined;
  const options: Options = {};
  // Inherited options count, as they do for onnxruntime-node.
  for (const name in given) if (name !== 'cudaAllocator') options[name] = given[name];
  options.executionProviders = mergeProviders(providers, origin);
  options.extra = mergeExtra(given.extra);
  if (needsOneThread(attachedPool(origin)?.pool)) options.intraOpNumThreads ??= 1;
  return { name: origin, label: attachment?.label, options };
}
