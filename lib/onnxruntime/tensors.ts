// Turns an ort.Tensor into an input of a run, and an output of a run into an ort.Tensor.
import type { Origin, RunInput, RunOutput } from '../binding/native.js';
import { type DeviceBuffer, isDeviceBuffer, offsetIn, slotOf } from '../buffers/device-buffer.js';
import { checkInteger, checkView, outOfRange, wrongType } from '../common/errors.js';
import { type ElementType, typeByCode, typeByName } from './element-types.js';
import type { Tensor, TensorClass } from './types.js';

export type WhileAwake = <T>(work: () => Promise<T>) => Promise<T>;

export interface Feed {
  name: string;
  type: ElementType;
  dims: number[];
  byteLength: number;
  data: DeviceBuffer | Uint8Array | string[];
}

function isOnDevice(tensor: Tensor | undefined): boolean {
  return tensor?.location === 'gpu-buffer';
}

/** It goes by shape and not by class, as a program may hold several copies of onnxruntime-common. */
export function readFeed(name: string, tensor: Tensor): Feed {
  const what = `input '${name}'`;
  const type = typeByName.get(tensor?.type);
  if (!type || !Array.isArray(tensor.dims)) throw wrongType(what, 'a Tensor', tensor);
  const dims = Array.from(tensor.dims, (dim) => checkInteger(dim, `each dimension of ${what}`));
  const byteLength = Math.ceil(dims.reduce((bits, dim) => bits * dim, type.bits) / 8);
  if (!type.array) return { name, type, dims, byteLength, data: readStrings(what, tensor.data, dims) };

  const data = isOnDevice(tensor) ? tensor.gpuBuffer : checkView(tensor.data, `the data of ${what}`);
  if (isOnDevice(tensor) && !isDeviceBuffer(data))
    throw wrongType(`the gpuBuffer of ${what}`, 'a DeviceBuffer from this allocator package', data);
  const feed = { name, type, dims, byteLength, data: data as DeviceBuffer | Uint8Array };
  if (!(byteLength <= feed.data.byteLength))
    throw outOfRange(`the memory of ${what}`, `${byteLength} bytes or more`, feed.data.byteLength);
  return feed;
}

function readStrings(what: string, data: unknown, dims: number[]): string[] {
  const count = dims.reduce((product, dim) => product * dim, 1);
  const strings = Array.isArray(data) && data.length === count ? Array.from(data) : undefined;
  if (strings?.every((each) => typeof each === 'string')) return strings;
  throw wrongType(`the data of ${what}`, `an array of ${count} strings`, data);
}

/** Whether it is a buffer that is not on the session's device. */
export function isElsewhere({ data }: Feed, { backend, device }: Origin): boolean {
  return isDeviceBuffer(data) && (data.backend !== backend || data.device !== device);
}

/** Runs none of the program's code, which could free a buffer whose slot has been read. */
export function toRunInput({ name, type, dims, byteLength, data }: Feed): RunInput {
  const input = { name, type: type.code, dims, byteLength };
  if (!isDeviceBuffer(data)) return { ...input, data, offset: 0 };
  return { ...input, offset: offsetIn(data, 0, byteLength), data: slotOf(data) };
}

const arrayOf = ({ array }: ElementType, bytes: ArrayBuffer): ArrayBufferView => new (array ?? Uint8Array)(bytes);

/** Copies an output into the tensor that `fetches` has for it. */
export function fillTarget(name: string, target: Tensor, output: Tensor): Tensor {
  const [given, made] = [readFeed(name, target), readFeed(name, output)];
  const describe = ({ type, dims }: Feed): string => `${type.name} [${dims.join(', ')}]`;
  if (describe(given) !== describe(made))
    throw outOfRange(`the tensor for '${name}' in fetches`, describe(made), describe(given));
  if (made.data instanceof Uint8Array && given.data instanceof Uint8Array) given.data.set(made.data);
  else if (isDeviceBuffer(given.data)) given.data.write(made.data as Uint8Array);
  else Object.assign(target.data as string[], made.data);
  return target;
}

export async function download(Tensor: TensorClass, { type, dims, byteLength, data }: Feed): Promise<Tensor> {
  const array = arrayOf(type, new ArrayBuffer(byteLength));
  return new Tensor(type.name, await (data as DeviceBuffer).readAsync(array), dims);
}

/** `takeBuffer` is for an output that is a buffer. */
export function toTensor(
  Tensor: TensorClass,
  output: RunOutput,
  takeBuffer: () => DeviceBuffer,
  whileAwake: WhileAwake,
): Tensor {
  const { name, dims, data } = output;
  const type = typeByCode.get(output.type) as ElementType;
  if (data) return new Tensor(type.name, Array.isArray(data) ? data : arrayOf(type, data), dims);
  const buffer = takeBuffer();
  const read = (): Promise<Tensor> =>
    download(Tensor, { name, type, dims, byteLength: buffer.byteLength, data: buffer });
  return Tensor.fromGpuBuffer(buffer, {
    dataType: type.name,
    dims,
    download: async () => (await whileAwake(read)).data,
    dispose: () => buffer[Symbol.dispose](),
  });
}
