// A session that we run ourselves, through ONNX Runtime's C API, so that its tensors can be buffers.
import { type ModelPort, native, type Origin } from '../binding/native.js';
import { perThread } from '../binding/per-thread.js';
import { waitForBackground } from '../binding/waits.js';
import { codedError } from '../common/errors.js';
import { type ElementType, typeByCode } from './element-types.js';
import { parseOutputLocations } from './output-locations.js';
import { parseRunOptions, parseSessionOptions, unsupported } from './settings.js';
import { checkPlace, readFeed, toRunInput, toTensor } from './tensors.js';
import type { Fetches, Metadata, Model, Options, SessionHandler, TensorClass, Tensors } from './types.js';
import { withMemory } from './with-memory.js';

const thread = perThread('device sessions', () => ({ exiting: false }));

async function release(id: number): Promise<void> {
  if (thread.exiting) return; // every session has been closed
  try {
    await waitForBackground(() => native.startRelease(id));
  } finally {
    native.closeSession(id);
  }
}

/** Releases the sessions that the program drops, and the rest when it exits. */
const forgotten = (): FinalizationRegistry<number> =>
  perThread('forgotten sessions', () => {
    process.on('exit', () => {
      thread.exiting = true;
      native.closeAllSessions();
    });
    return new FinalizationRegistry<number>(release);
  });

function typeOf({ name, type }: ModelPort): ElementType {
  const known = typeByCode.get(type);
  if (!known)
    throw unsupported(`this model: '${name}' is not a tensor of numbers or booleans that JavaScript can hold`);
  return known;
}

function metadataOf(port: ModelPort): Metadata {
  const shape = port.dims.map((dim, index) => (dim < 0 ? port.dimNames[index] : dim));
  return { name: port.name, isTensor: true, type: typeOf(port).name, shape };
}

export interface SessionPlace {
  Tensor: TensorClass;
  /** In which to find the C API. */
  library: string;
  origin: Origin;
}

export class DeviceSession implements SessionHandler {
  readonly inputNames: string[];
  readonly outputNames: string[];
  readonly inputMetadata: Metadata[];
  readonly outputMetadata: Metadata[];
  readonly #id: number;
  readonly #place: SessionPlace;
  readonly #onDevice: Set<string>;
  readonly #running = new Set<Promise<unknown>>();
  #released: Promise<void> | undefined;

  private constructor(id: number, place: SessionPlace, locate: ReturnType<typeof parseOutputLocations>) {
    const [inputs, outputs] = [native.listPorts(id, true), native.listPorts(id, false)];
    this.inputNames = inputs.map(({ name }) => name);
    this.outputNames = outputs.map(({ name }) => name);
    this.inputMetadata = inputs.map(metadataOf);
    this.outputMetadata = outputs.map(metadataOf);
    this.#id = id;
    this.#place = place;
    this.#onDevice = locate(new Map(outputs.map((port) => [port.name, typeOf(port)])));
  }

  static async load(place: SessionPlace, model: Model, options: Options): Promise<DeviceSession> {
    const settings = parseSessionOptions(model, options);
    const locate = parseOutputLocations(options.preferredOutputLocation);
    const { library, origin } = place;
    const registry = forgotten();
    const id = native.openSession(library, origin.backend === 'cuda', origin.device);
    try {
      await awake(origin, () => withMemory(origin, () => native.startLoad(id, settings)));
      const session = new DeviceSession(id, place, locate);
      registry.register(session, id, session);
      return session;
    } catch (error) {
      await release(id);
      throw error;
    }
  }

  async run(feeds: Tensors, fetches: Fetches, options: Options): Promise<Tensors> {
    const running = awake(this.#place.origin, () => this.#run(feeds, fetches, options));
    this.#running.add(running);
    try {
      return await running;
    } finally {
      this.#running.delete(running);
    }
  }

  async #run(feeds: Tensors, fetches: Fetches, options: Options): Promise<Tensors> {
    const { origin, Tensor } = this.#place;
    const settings = parseRunOptions(options);
    const outputs = Object.entries(fetches).map(([name, target]) => {
      if (target) throw unsupported(`a tensor in fetches, for '${name}'`);
      return { name, onDevice: this.#onDevice.has(name) };
    });
    const inputs = this.inputNames.map((name) => readFeed(name, feeds[name]));
    for (const input of inputs) checkPlace(input, origin);
    this.#checkOpen();

    const run = native.openRun(this.#id, inputs.map(toRunInput), outputs, settings);
    try {
      await withMemory(origin, () => native.startRun(this.#id, run));
      const tensorAt = (index: number): Tensors[string] =>
        toTensor(Tensor, native.describeOutput(this.#id, run, index), (slot, collect) =>
          native.takeOutput(this.#id, run, index, slot, collect),
        );
      return Object.fromEntries(outputs.map(({ name }, index) => [name, tensorAt(index)]));
    } finally {
      native.closeRun(this.#id, run);
    }
  }

  #checkOpen(): void {
    if (this.#released) throw codedError('ERR_INVALID_STATE', 'The session has been released');
  }

  /** The runs that have begun finish first. */
  dispose(): Promise<void> {
    forgotten().unregister(this);
    this.#released ??= Promise.allSettled(this.#running).then(() => release(this.#id));
    return this.#released;
  }

  /** As in onnxruntime-node, `enableProfiling` starts it. */
  startProfiling(): void {}

  /** The file is written behind the runs that have begun, and before `release()` resolves. */
  endProfiling(): void {
    this.#checkOpen();
    waitForBackground(() => native.startEndProfiling(this.#id)).catch((error) => process.emitWarning(error));
  }
}

/** An Allocator's `sleep()` waits for the work. */
async function awake<T>({ backend, device }: Origin, work: () => Promise<T>): Promise<T> {
  const id = native.beginModelWork(backend === 'cuda', device);
  try {
    return await work();
  } finally {
    native.endModelWork(id);
  }
}
