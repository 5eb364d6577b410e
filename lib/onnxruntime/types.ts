// The parts of onnxruntime-common's interfaces that we use, so that the package builds and loads without it.
import type { DeviceBuffer } from '../buffers/device-buffer.js';

export interface Tensor {
  readonly type: string;
  readonly dims: readonly number[];
  readonly location?: string;
  readonly data: unknown;
  readonly gpuBuffer: unknown;
  getData(releaseData?: boolean): Promise<ArrayBufferView>;
  dispose(): void;
}

export interface TensorClass {
  new (type: string, data: ArrayBufferView | string[], dims: readonly number[]): Tensor;
  fromGpuBuffer(
    buffer: DeviceBuffer,
    options: { dataType: string; dims: readonly number[]; download?(): Promise<unknown>; dispose?(): void },
  ): Tensor;
}

export type Tensors = Record<string, Tensor>;
export type Fetches = Record<string, Tensor | null>;
export type Options = Record<string, unknown>;
export type Model = string | Uint8Array;

export interface Metadata {
  name: string;
  isTensor: boolean;
  type?: string;
  shape?: (number | string)[];
}

interface SessionBase {
  readonly inputNames: readonly string[];
  readonly outputNames: readonly string[];
  readonly inputMetadata: readonly Metadata[];
  readonly outputMetadata: readonly Metadata[];
  run(feeds: Tensors, fetches: Fetches, options: Options): Promise<Tensors>;
  startProfiling(): void;
  endProfiling(): void;
}

/** What stands behind an InferenceSession. */
export interface SessionHandler extends SessionBase {
  dispose(): Promise<void>;
}

export interface Backend {
  init(): Promise<void>;
  createInferenceSessionHandler(model: Model, options: Options): Promise<SessionHandler>;
}

/** One copy of onnxruntime-node. */
export interface Ort {
  readonly Tensor: TensorClass;
  readonly InferenceSession: {
    create(model: Model, options: Options): Promise<SessionBase & { release(): Promise<void> }>;
  };
  listSupportedBackends(): { name: string }[];
  registerBackend(name: string, backend: Backend, priority: number): void;
}
