// A session that onnxruntime-node runs. That knows no buffers, so an input on the device is downloaded for it.
import { native, type WorkFailure } from '../binding/native.js';
import { codedError } from '../common/errors.js';
import type { OutOfMemoryError } from '../observe/out-of-memory.js';
import { publishRefusal } from '../observe/refusals.js';
import type { PooledSession } from './pool-options.js';
import { leavesStreamsIdle } from './settings.js';
import { download, isOnDevice, readFeed } from './tensors.js';
import type { Ort, SessionHandler, Tensors } from './types.js';

async function onHost(ort: Ort, feeds: Tensors, names: string[]): Promise<Tensors> {
  const inputs = names.map((name) => readFeed(name, feeds[name]));
  const downloaded = await Promise.all(inputs.map(async (input) => [input.name, await download(ort.Tensor, input)]));
  return { ...feeds, ...Object.fromEntries(downloaded) };
}

/** Keeps the pool awake for a load or a run, and fails one that went on beyond the pool's limit. */
async function onPool<T>(
  { origin, options }: PooledSession,
  start: () => Promise<T>,
  { discard, synchronizes = false }: { discard?: (result: T) => Promise<void>; synchronizes?: boolean },
): Promise<T> {
  const parallel = options.intraOpNumThreads !== 1;
  const work = native.beginModelWork(origin.backend === 'cuda', origin.device, parallel, discard !== undefined);
  let result: T;
  let streamsAreIdle = false;
  let failure: WorkFailure | undefined;
  let error: OutOfMemoryError | undefined;
  try {
    result = await start();
    streamsAreIdle = synchronizes;
  } finally {
    failure = native.endModelWork(work, streamsAreIdle);
    error = publishRefusal(failure?.refusal);
  }
  if (!failure?.wentBeyondLimit) return result;
  await discard?.(result);
  // It ends as the message does when ONNX Runtime itself fails the work.
  const explained = error?.message ?? 'Out of memory.';
  throw codedError('ERR_OUT_OF_MEMORY', `${explained}\nstd::bad_alloc`);
}

export async function loadPlainSession(
  ort: Ort,
  pooled: PooledSession,
  load: () => Promise<SessionHandler>,
): Promise<SessionHandler> {
  const session = await onPool(pooled, load, { discard: (loaded) => loaded.dispose() });
  const run = session.run.bind(session);
  session.run = async (feeds, fetches, runOptions) => {
    const onDevice = session.inputNames.filter((name) => isOnDevice(feeds[name]));
    const inputs = onDevice.length > 0 ? await onHost(ort, feeds, onDevice) : feeds;
    return onPool(pooled, () => run(inputs, fetches, runOptions), { synchronizes: leavesStreamsIdle(runOptions) });
  };
  return session;
}
