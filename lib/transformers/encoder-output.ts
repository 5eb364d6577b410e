// A decoder reads the encoder's output for every token, and JavaScript may read it at any time, synchronously. So it is
// an ordinary tensor, with a copy on the device that runs use in its place.
import type { DeviceBuffer } from '../buffers/device-buffer.js';
import type { Tensor, TensorClass, Tensors } from '../onnxruntime/types.js';
import { onRead } from './watch.js';

const copies = new WeakMap<Tensor, DeviceBuffer>();

const classOf = (tensor: Tensor): TensorClass => tensor.constructor as TensorClass;

export function dropDeviceCopy(tensor: Tensor | undefined): void {
  if (tensor) copies.get(tensor)?.[Symbol.dispose]();
}

export async function withDeviceCopy(output: Tensor): Promise<Tensor> {
  const buffer = output.gpuBuffer as DeviceBuffer;
  const tensor = new (classOf(output))(output.type, await output.getData(), output.dims);
  copies.set(tensor, buffer);
  onRead(tensor, 'data', () => dropDeviceCopy(tensor)); // whoever reads it may change it
  const dispose = tensor.dispose.bind(tensor);
  tensor.dispose = () => {
    dropDeviceCopy(tensor);
    dispose();
  };
  return tensor;
}

/** The same feeds, with each tensor that has a copy on the device replaced by that. */
export function withoutUpload(feeds: Tensors): Tensors {
  const onDevice = (tensor: Tensor): Tensor => {
    const buffer = copies.get(tensor);
    if (!buffer || buffer.freed) return tensor;
    return classOf(tensor).fromGpuBuffer(buffer, { dataType: tensor.type, dims: tensor.dims });
  };
  return Object.fromEntries(Object.entries(feeds).map(([name, tensor]) => [name, onDevice(tensor)]));
}
