// The types of a tensor's elements, as ONNX numbers them and as JavaScript holds them.

export interface ElementType {
  name: string;
  code: number;
  /** Strings have none. */
  array?: new (
    buffer: ArrayBuffer,
  ) => ArrayBufferView;
  bits: number;
  /** Whether `Tensor.fromGpuBuffer` takes it. */
  onDevice: boolean;
}

const TYPES: ElementType[] = [
  { name: 'float32', code: 1, array: Float32Array, bits: 32, onDevice: true },
  { name: 'uint8', code: 2, array: Uint8Array, bits: 8, onDevice: true },
  { name: 'int8', code: 3, array: Int8Array, bits: 8, onDevice: false },
  { name: 'uint16', code: 4, array: Uint16Array, bits: 16, onDevice: false },
  { name: 'int16', code: 5, array: Int16Array, bits: 16, onDevice: false },
  { name: 'int32', code: 6, array: Int32Array, bits: 32, onDevice: true },
  { name: 'int64', code: 7, array: BigInt64Array, bits: 64, onDevice: true },
  { name: 'string', code: 8, bits: 0, onDevice: false },
  { name: 'bool', code: 9, array: Uint8Array, bits: 8, onDevice: true },
  { name: 'float16', code: 10, array: Uint16Array, bits: 16, onDevice: true },
  { name: 'float64', code: 11, array: Float64Array, bits: 64, onDevice: false },
  { name: 'uint32', code: 12, array: Uint32Array, bits: 32, onDevice: true },
  { name: 'uint64', code: 13, array: BigUint64Array, bits: 64, onDevice: false },
  { name: 'uint4', code: 21, array: Uint8Array, bits: 4, onDevice: true },
  { name: 'int4', code: 22, array: Int8Array, bits: 4, onDevice: true },
];

export const typeByName = new Map(TYPES.map((type) => [type.name, type]));
export const typeByCode = new Map(TYPES.map((type) => [type.code, type]));
