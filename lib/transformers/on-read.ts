import type { Tensor } from '../onnxruntime/types.js';

/** Calls `notice` whenever that property of this tensor is read. */
export function onRead(tensor: Tensor, key: 'data' | 'location', notice: () => void): void {
  Object.defineProperty(tensor, key, {
    configurable: true,
    get: () => {
      notice();
      return Reflect.get(Object.getPrototypeOf(tensor), key, tensor);
    },
  });
}
