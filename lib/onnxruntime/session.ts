// A session that we run ourselves, on a thread of its own, through ONNX Runtime's C API.
import { type ModelPort, native, type PoolName } from '../binding/native.js';
import { perThread } from '../binding/per-thread.js';
import { waitForBackground } from '../binding/waits.js';
import { adopt, type Take } from '../buffers/adopt.js';
import { isDeviceBuffer, slotOf } from '../buffers/device-buffer.js';
import { codedError } from '../common/errors.js';
import { Release } from '../lifetime/releases.js';
import { checkSignal, whileListening } from '../pools/abort.js';
import { enclosingUses, waitForTurn } from '../pools/uses.js';
import { use as usePool } from '../sleep.js';
import { attachedPool } from './attached.js';
import { type ElementType, typeByCode } from './element-types.js';
import { parseOutputLocations } from './output-locations.js';
import { parseRunOptions, parseSessionOptions } from './settings.js';
import {
  download,
  type Feed,
  fillTarget,
  isElsewhere,
  readFeed,
  toRunInput,
  toTensor,
  type WhileAwake,
} from './tensors.js';
import type { Fetches, Metadata, Model, Options, SessionHandler, TensorClass, Tensors } from './types.js';
import { withMemory } from './with-memory.js';

// Taken at import, so that a test framework's fake timers leave it alone.
const { setImmediate } = require('node:timers') as typeof import('node:timers');

/** Waking this thread would cost a run that is this short, in milliseconds, a good part of its time. */
const SHORT_RUN = 1;

const thread = perThread('sessions', () => ({ exiting: false, listensForExit: false }));

function closeSessionsAtExit(): void {
  if (thread.listensForExit) return;
  thread.listensForExit = true;
  process.on('exit', () => {
    thread.exiting = true;
    native.closeAllSessions();
  });
}

/** The runs that have begun finish first. */
function releaseOf(id: number, running: Set<Promise<unknown>>): Release {
  return new Release(async () => {
    await Promise.allSettled(running);
    if (thread.exiting) return; // every session has been closed
    try {
      await waitForBackground(() => native.startRelease(id));
    } finally {
      native.closeSession(id);
    }
  });
}

/** Wakes a pool that has gone to sleep by itself. A copy would do that too, but would block the thread. */
function keeperOf(name: PoolName): WhileAwake {
  return (work) => {
    const configured = attachedPool(name);
    return configured?.pool.asleep ? usePool(configured, work) : work();
  };
}

/** Undefined for a sequence, a map or an optional value, which a model may have as long as no run touches it. */
function typeOf({ name, type }: ModelPort): ElementType | undefined {
  const known = typeByCode.get(type);
  if (type === 0 || known) return known;
  throw new TypeError(`The model's '${name}' has elements of ONNX's type ${type}, which JavaScript cannot hold`);
}

function metadataOf(port: ModelPort): Metadata {
  const [{ name }, type] = [port, typeOf(port)];
  const shape = port.dims.map((dim, index) => (dim < 0 ? port.dimNames[index] : dim));
  return type ? { name, isTensor: true, type: type.name, shape } : { name, isTensor: false };
}

/** Keeps the event loop from blocking in the system for a moment, or until `isDone`. */
function keepTurning(isDone: () => boolean, until = performance.now() + SHORT_RUN): void {
  if (!isDone() && performance.now() < until) setImmediate(keepTurning, isDone, until);
}

export interface SessionPlace {
  Tensor: TensorClass;
  /** In which to find the C API. */
  library: string;
  name: PoolName;
  label: string;
}

export class Session implements SessionHandler {
  inputNames: string[] = [];
  outputNames: string[] = [];
  inputMetadata: Metadata[] = [];
  outputMetadata: Metadata[] = [];
  readonly #id: number;
  readonly #place: SessionPlace;
  readonly #running = new Set<Promise<unknown>>();
  readonly #release: Release;
  readonly #whileAwake: WhileAwake;
  #onDevice = new Set<string>();
  #lastRunWasShort = false;

  private constructor(place: SessionPlace) {
    const { backend, device, pool } = place.name;
    closeSessionsAtExit();
    this.#id = native.openSession(place.library, backend === 'cuda', device, pool, place.label);
    this.#place = place;
    this.#release = releaseOf(this.#id, this.#running);
    this.#whileAwake = keeperOf(place.name);
  }

  static async load(place: SessionPlace, model: Model, options: Options): Promise<Session> {
    const settings = parseSessionOptions(model, options);
    const locate = parseOutputLocations(options.preferredOutputLocation ?? 'cpu');
    const session = new Session(place);
    const id = session.#id;
    try {
      await session.#inUse((use) =>
        withMemory(place.name, session.#release, () => native.startLoad(id, use, settings)),
      );
      const [inputs, outputs] = [native.listPorts(id, true), native.listPorts(id, false)];
      session.inputNames = inputs.map(({ name }) => name);
      session.outputNames = outputs.map(({ name }) => name);
      session.inputMetadata = inputs.map(metadataOf);
      session.outputMetadata = outputs.map(metadataOf);
      session.#onDevice = locate(new Map(outputs.map((port) => [port.name, typeOf(port)])));
    } catch (error) {
      await session.#release.start();
      throw error;
    }
    session.#release.follow(session);
    return session;
  }

  async #inUse<T>(work: (use: number) => Promise<T>): Promise<T> {
    const use = native.openSessionUse(this.#id, enclosingUses());
    try {
      return await work(use);
    } finally {
      native.closeUse(use);
    }
  }

  async run(feeds: Tensors, fetches: Fetches, options: Options): Promise<Tensors> {
    const signal = checkSignal(options.signal);
    if (signal?.aborted) throw signal.reason;
    this.#checkOpen();
    const start = performance.now();
    const running = this.#inUse((use) => this.#run(use, feeds, fetches, options, signal));
    this.#running.add(running);
    if (this.#lastRunWasShort) keepTurning(() => !this.#running.has(running));
    try {
      return await running;
    } finally {
      this.#running.delete(running);
      this.#lastRunWasShort = performance.now() - start < SHORT_RUN;
    }
  }

  async #run(use: number, feeds: Tensors, fetches: Fetches, options: Options, signal?: AbortSignal): Promise<Tensors> {
    const { label, Tensor } = this.#place;
    const notes = { label: `${label} outputs`, isOutput: true };
    const settings = parseRunOptions(options);
    const outputs = Object.entries(fetches).map(([name, target]) => ({
      name,
      target,
      onDevice: !target && this.#onDevice.has(name),
    }));
    const given = this.inputNames.map((name) => readFeed(name, feeds[name]));
    const fetched = given.map((input) => this.#viaHost(input, signal));
    const inputs = fetched.some(Boolean) ? await Promise.all(given.map((input, at) => fetched[at] ?? input)) : given;

    const run = native.openRun(this.#id, inputs.map(toRunInput), outputs, settings);
    try {
      await this.#execute(use, run, signal);
      const tensors = outputs.map(({ name, target }, index) => {
        const take: Take = (slot, collect) => native.takeOutput(this.#id, run, index, slot, collect);
        const tensor = toTensor(
          Tensor,
          native.describeOutput(this.#id, run, index),
          () => adopt(notes, take)[0],
          this.#whileAwake,
        );
        return [name, target ? fillTarget(name, target, tensor) : tensor];
      });
      return Object.fromEntries(tensors);
    } finally {
      native.closeRun(this.#id, run);
    }
  }

  /**
   * Undefined for an input that the run can read where it is. One in a pool that sleeps by itself is downloaded too, as
   * the run may need that pool's room.
   */
  #viaHost(input: Feed, signal: AbortSignal | undefined): Promise<Feed> | undefined {
    if (!isDeviceBuffer(input.data)) return undefined;
    const use = native.openInputUse(this.#id, enclosingUses(), slotOf(input.data));
    if (use === undefined && !isElsewhere(input, this.#place.name)) return undefined;
    const fetch = async (): Promise<Feed> => {
      try {
        const turn = use === undefined ? undefined : waitForTurn(use, signal);
        if (turn) await turn;
        return readFeed(input.name, await download(this.#place.Tensor, input));
      } finally {
        if (use !== undefined) native.closeUse(use);
      }
    };
    const fetching = fetch();
    fetching.catch(() => {}); // a later input may throw before anybody awaits this
    return fetching;
  }

  /** An abort rejects at once if the run is only waiting, and otherwise when it has stopped. */
  #execute(use: number, run: number, signal: AbortSignal | undefined): Promise<void> {
    const start = (): number => {
      if (signal?.aborted) throw signal.reason;
      return native.startRun(this.#id, run, use);
    };
    const execute = (): Promise<void> => withMemory(this.#place.name, this.#release, start);
    if (!signal) return execute();
    return new Promise((resolve, reject) => {
      let aborted = false;
      const abort = (): void => {
        aborted = true;
        native.cancelRun(this.#id, run);
        if (!native.cancelUse(use)) reject(signal.reason);
      };
      const fail = (error: unknown): void => reject(aborted ? signal.reason : error);
      whileListening(signal, abort, execute).then(() => (aborted ? reject(signal.reason) : resolve()), fail);
    });
  }

  #checkOpen(): void {
    if (this.#release.started) throw codedError('ERR_INVALID_STATE', 'The session has been released');
  }

  dispose(): Promise<void> {
    return this.#release.start();
  }

  /** As in onnxruntime-node, `enableProfiling` starts it. */
  startProfiling(): void {}

  /** The file is written behind the runs that have begun, and before `release()` resolves. */
  endProfiling(): void {
    this.#checkOpen();
    waitForBackground(() => native.startEndProfiling(this.#id)).catch((error) => process.emitWarning(error));
  }
}
