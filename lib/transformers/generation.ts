// Keeps a generation's tensors on the device for as long as it needs them, and no longer.
//
// transformers.js disposes of each cache tensor that a step replaces, even one that other requests share, and of
// nothing else that a step leaves. We see only its runs, and what it reads from their outputs. So a cache counts as one
// generation's own if it is handled as `generate` handles it: the step's other outputs are read, the cache is not looked
// at, and it is fed to one run, which adds one position.
import { codedError } from '../common/errors.js';
import type { Tensor, Tensors } from '../onnxruntime/types.js';
import { dropDeviceCopy, withDeviceCopy, withoutUpload } from './encoder-output.js';
import { onRead } from './on-read.js';

/** One run of a decoder. */
interface Step {
  resultsRead: boolean;
  /** Its cache has gone to the program, or to more than one run. */
  shared: boolean;
  feeds: number;
  /** Ends what the step made and the next does not want. */
  dropUnused(): void;
}

interface Cached {
  step: Step;
  /** Calls of `dispose()` still to come from generations that share it. */
  spareDisposals: number;
}

export interface Runner {
  run(feeds: Tensors, ...rest: unknown[]): Promise<Tensors>;
}

const cached = new WeakMap<Tensor, Cached>();

export const isCache = (output: string): boolean => output.startsWith('present');
/** A decoder computes these from the encoder's output in its first step, and `generate` then keeps those. */
const isConstant = (name: string): boolean => name.includes('encoder');
const positionsOf = ({ dims }: Tensor): number => dims.at(-2) ?? 0;
const longest = (entries: [string, Tensor][]): number =>
  Math.max(0, ...entries.map(([name, tensor]) => (isConstant(name) ? 0 : positionsOf(tensor))));

export function markShared(tensor: Tensor): void {
  const entry = cached.get(tensor);
  if (entry) entry.step.shared = true;
}

function checkNotDisposed(tensor: Tensor): void {
  if (tensor.location !== 'none') return;
  throw codedError(
    'ERR_BUFFER_FREED',
    'The cache tensor is disposed. If several generations share it, first call keep(cache), from cuda-allocator/transformers.',
  );
}

function follow(tensor: Tensor, step: Step, onHandedOut: () => void): void {
  const entry: Cached = { step, spareDisposals: 0 };
  cached.set(tensor, entry);
  // `generate` looks where its last outputs are, before it returns or disposes of them.
  onRead(tensor, 'location', () => {
    if (step.feeds > 0) return;
    step.shared = true;
    onHandedOut();
  });
  onRead(tensor, 'data', () => checkNotDisposed(tensor));
  const dispose = tensor.dispose.bind(tensor);
  tensor.dispose = () => (entry.spareDisposals-- > 0 ? undefined : dispose());
}

async function runStep(feeds: Tensors, run: (feeds: Tensors) => Promise<Tensors>): Promise<Tensors> {
  const past = Object.entries(feeds).filter(([, tensor]) => cached.has(tensor));
  const replaced = past.filter(([name]) => !isConstant(name)).map(([, tensor]) => cached.get(tensor) as Cached);
  const earlier = new Set(replaced.map(({ step }) => step));
  for (const step of earlier) step.shared ||= step.feeds++ > 0 || !step.resultsRead;

  const outputs = await run(withoutUpload(feeds));
  const present = Object.entries(outputs).filter(([name, { location }]) => isCache(name) && location === 'gpu-buffer');
  for (const step of earlier) {
    step.shared ||= longest(present) > longest(past) + 1;
    if (!step.shared) step.dropUnused();
  }
  for (const entry of replaced) if (entry.step.shared) entry.spareDisposals++;

  const unused = past.some(([name]) => isConstant(name)) ? present.filter(([name]) => isConstant(name)) : [];
  const step: Step = { resultsRead: false, shared: false, feeds: 0, dropUnused: disposerOf(unused) };
  const end = endOf(feeds.encoder_hidden_states);
  for (const [, tensor] of present) follow(tensor, step, end);
  for (const [name, tensor] of present.length > 0 ? Object.entries(outputs) : []) {
    if (!isCache(name)) onRead(tensor, 'data', readerOf(step));
  }
  return outputs;
}

// These are apart from `runStep`, so that what they return does not keep each earlier step alive.
const readerOf = (step: Step) => (): void => {
  step.resultsRead = true;
};
const disposerOf = (entries: [string, Tensor][]) => (): void => {
  for (const [, tensor] of entries.splice(0)) tensor.dispose();
};
const endOf = (encoded: Tensor | undefined) => (): void => dropDeviceCopy(encoded);

/** `encoded` names the output that is to have a copy on the device, if any. */
export function watchRuns(session: Runner, encoded?: string): Runner {
  const run = session.run.bind(session);
  session.run = async (feeds, ...rest) => {
    const outputs = await runStep(feeds, (given) => run(given, ...rest));
    if (encoded && outputs[encoded]?.location === 'gpu-buffer')
      outputs[encoded] = await withDeviceCopy(outputs[encoded]);
    return outputs;
  };
  return session;
}
