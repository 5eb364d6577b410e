// Ways to see what transformers.js does with a run's outputs.
import type { Tensor, Tensors } from '../onnxruntime/types.js';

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

/**
 * transformers.js replaces each of these outputs with a wrapper. The result calls `notice` for every `instanceof` on the
 * wrapper of one that `chooses` takes.
 */
export function onTypeCheck(
  outputs: Tensors,
  chooses: (name: string) => boolean,
  notice: (wrapper: { ort_tensor: Tensor }) => void,
): Tensors {
  const handler: ProxyHandler<{ ort_tensor: Tensor }> = {
    getPrototypeOf(wrapper) {
      notice(wrapper);
      return Reflect.getPrototypeOf(wrapper);
    },
  };
  return new Proxy(outputs, {
    set: (target, name, value) =>
      Reflect.set(target, name, value?.ort_tensor && chooses(String(name)) ? new Proxy(value, handler) : value),
  });
}
