// Turns an ort.Tensor into an input of a run, and an output of a run into an ort.Tensor.
import type { Origin, RunInput, RunOutput } from '../binding/native.js';
import { adopt, type Take } from '../buffers/adopt.js';
import { type DeviceBuffer, isDeviceBuffer, offsetIn, slotOf } from '../buffers/device-buffer.js';
import { checkInteger, checkView, outOfRange, wrongType } from '../common/errors.js';
import { type ElementType, typeByCode, typeByName } from './element-types.js';
import type { Tensor, TensorClass } from './types.js';

const LABEL = 'onnxruntime output';

export interface Feed {
  name: string;
  type: ElementType;
  dims: number[];
  byteLength: number;
  data: DeviceBuffer | Uint8Array;
}

export function isOnDevice(tensor: Tensor | undefined): boolean {
  return tensor?.location === 'gpu-buffer';
}

/** It goes by shape and not by class, as a program may hold several copies of onnxruntime-common. */
export function readFeed(name: string, tensor: Tensor): Feed {
  const what = `input '${name}'`;
  const type = typeByName.get(tensor?.type);
  if (!type || !Array.isArray(tensor.dims)) throw wrongType(what, 'a Tensor of numbers or booleans', tensor);
  const dims = Array.from(tensor.dims, (dim) => checkInteger(dim, `each dimension of ${what}`));
  const byteLength = Math.ceil(dims.reduce((bits, dim) => bits * dim, type.bits) / 8);

  const data = isOnDevice(tensor) ? tensor.gpuBuffer : checkView(tensor.data, `the data of ${what}`);
  if (isOnDevice(tensor) && !isDeviceBuffer(data))
    throw wrongType(`the gpuBuffer of ${what}`, 'a DeviceBuffer from this allocator package', data);
  const feed = { name, type, dims, byteLength, data: data as Feed['data'] };
  if (!(byteLength <= feed.data.byteLength))
    throw outOfRange(`the memory of ${what}`, `${byteLength} bytes or more`, feed.data.byteLength);
  return feed;
}

export function checkPlace({ name, data }: Feed, { backend, device }: Origin): void {
  if (!isDeviceBuffer(data) || (data.backend === backend && data.device === device)) return;
  throw new RangeError(
    `Expected input '${name}' to be on ${backend} device ${device}, as the session is, ` +
      `received a buffer on ${data.backend} device ${data.device}`,
  );
}

/** Runs none of the program's code, which could free a buffer whose slot has been read. */
export function toRunInput({ name, type, dims, byteLength, data }: Feed): RunInput {
  const input = { name, type: type.code, dims, byteLength };
  if (!isDeviceBuffer(data)) return { ...input, data, offset: 0 };
  return { ...input, offset: offsetIn(data, 0, byteLength), data: slotOf(data) };
}

export async function download(Tensor: TensorClass, { type, dims, byteLength, data }: Feed): Promise<Tensor> {
  const array = new type.array(new ArrayBuffer(byteLength));
  return new Tensor(type.name, await (data as DeviceBuffer).readAsync(array), dims);
}

/** `take` is for an output that is a buffer. */
export function toTensor(Tensor: TensorClass, { name, type: code, dims, data }: RunOutput, take: Take): Tensor {
  const type = typeByCode.get(code) as ElementType;
  if (data) return new Tensor(type.name, new type.array(data), dims);
  const [buffer] = adopt(LABEL, take);
  return Tensor.fromGpuBuffer(buffer, {
    dataType: type.name,
    dims,
    download: async () =>
      (await download(Tensor, { name, type, dims, byteLength: buffer.byteLength, data: buffer })).data,
    dispose: () => buffer[Symbol.dispose](),
  });
}
