// Keeps a generation's tensors on the device for as long as it needs them, and no longer.
//
// transformers.js disposes of each cache tensor that a step replaces, even one that other requests share, and of
// nothing else that a step leaves. We see only its runs, and what it does with their outputs. So a cache is freed when it
// is replaced only if it is fed to one run, and either
// - `generate` handed it to the program, and no other DynamicCache has taken it since; or
// - it is handled as in the middle of `generate`: the step's other outputs are read, and the run adds one position.
import type { DeviceBuffer } from '../buffers/device-buffer.js';
import { codedError } from '../common/errors.js';
import type { Tensor, Tensors } from '../onnxruntime/types.js';
import { dropDeviceCopy, withDeviceCopy, withoutUpload } from './encoder-output.js';
import { onRead, onTypeCheck } from './watch.js';

/** One run of a decoder. */
interface Step {
  resultsRead: boolean;
  handedOut: boolean;
  shared: boolean;
  feeds: number;
  /** Outputs that the next step will not want. */
  unused: Tensor[];
  encoded: Tensor | undefined;
}

interface Cached {
  step: Step;
  /** Since it was handed out. A run makes one, and so does each new DynamicCache. */
  typeChecks: number;
  /** Calls of `dispose()` still to come from generations that share it. */
  spareDisposals: number;
}

export interface Runner {
  run(feeds: Tensors, ...rest: unknown[]): Promise<Tensors>;
}

type Entries = [name: string, tensor: Tensor][];

const cached = new WeakMap<Tensor, Cached>();

export const isCache = (output: string): boolean => output.startsWith('present');
/** A decoder computes these from the encoder's output in its first step, and `generate` then keeps those. */
const isConstant = ([name]: Entries[number]): boolean => name.includes('encoder');
const positionsIn = (entries: Entries): number =>
  Math.max(0, ...entries.map((entry) => (isConstant(entry) ? 0 : (entry[1].dims.at(-2) ?? 0))));

export function keepTensor(tensor: Tensor): void {
  const entry = cached.get(tensor);
  if (!entry || tensor.location !== 'gpu-buffer') return;
  entry.spareDisposals = Infinity;
  (tensor.gpuBuffer as DeviceBuffer).keep();
}

function checkNotDisposed(tensor: Tensor): void {
  if (tensor.location !== 'none') return;
  throw codedError(
    'ERR_BUFFER_FREED',
    'The cache tensor is disposed. If several generations share it, first call keep(cache), from cuda-allocator/transformers.',
  );
}

function follow(tensor: Tensor, step: Step): void {
  const entry: Cached = { step, typeChecks: 0, spareDisposals: 0 };
  cached.set(tensor, entry);
  // `generate` looks where its last outputs are, before it returns or disposes of them.
  onRead(tensor, 'location', () => {
    if (step.feeds > 0) return;
    step.handedOut = true;
    dropDeviceCopy(step.encoded);
  });
  onRead(tensor, 'data', () => checkNotDisposed(tensor));
  const [dispose, getData] = [tensor.dispose.bind(tensor), tensor.getData.bind(tensor)];
  tensor.dispose = () => (entry.spareDisposals-- > 0 ? undefined : dispose());
  // Once it is on the CPU, nothing would use or free its buffer.
  tensor.getData = () => getData(true);
}

function noteResultsRead(tensor: Tensor, step: Step): void {
  onRead(tensor, 'data', () => {
    step.resultsRead = true;
  });
}

function noteTypeCheck(wrapper: { ort_tensor: Tensor }): void {
  const entry = cached.get(wrapper.ort_tensor);
  if (entry?.step.handedOut) entry.typeChecks++;
}

async function runStep(feeds: Tensors, run: (feeds: Tensors) => Promise<Tensors>): Promise<Tensors> {
  const past = Object.entries(feeds).filter(([, tensor]) => cached.has(tensor));
  const replaced = past.flatMap((entry) => (isConstant(entry) ? [] : (cached.get(entry[1]) as Cached)));
  const earlier = new Set(replaced.map(({ step }) => step));
  for (const step of earlier) step.shared = step.feeds++ > 0 || step.shared;
  for (const { step, typeChecks } of replaced) step.shared ||= step.handedOut ? typeChecks !== 1 : !step.resultsRead;

  let outputs: Tensors = {};
  let present: Entries = [];
  try {
    outputs = await run(withoutUpload(feeds));
    present = Object.entries(outputs).filter(([name, { location }]) => isCache(name) && location === 'gpu-buffer');
  } finally {
    for (const step of earlier) step.shared ||= !step.handedOut && positionsIn(present) > positionsIn(past) + 1;
    // After a failure, it is the request's own clean-up that would dispose of them.
    for (const entry of replaced) if (entry.step.shared) entry.spareDisposals++;
  }
  for (const step of earlier) for (const tensor of step.shared ? [] : step.unused.splice(0)) tensor.dispose();
  if (present.length === 0) return outputs;

  const unused = past.some(isConstant) ? present.filter(isConstant).map(([, tensor]) => tensor) : [];
  const encoded = feeds.encoder_hidden_states;
  const step: Step = { resultsRead: false, handedOut: false, shared: false, feeds: 0, unused, encoded };
  for (const [, tensor] of present) follow(tensor, step);
  for (const [name, tensor] of Object.entries(outputs)) if (!isCache(name)) noteResultsRead(tensor, step);
  return onTypeCheck(outputs, isCache, noteTypeCheck);
}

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
