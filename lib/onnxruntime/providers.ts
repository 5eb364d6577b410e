// Turns `executionProviders` into the names and options of ONNX Runtime's C API.
import { checkDevice, outOfRange, wrongType } from '../common/errors.js';
import type { Options } from './types.js';

type Entries = [string, string][];

const NAMES: Record<string, string> = {
  coreml: 'CoreML',
  cuda: 'CUDA',
  dml: 'DML',
  qnn: 'QNN',
  tensorrt: 'TensorRT',
  webgpu: 'WebGPU',
};
const RENAMED: Record<string, string> = {
  backendPath: 'backend_path',
  backendType: 'backend_type',
  enableFp16Precision: 'enable_htp_fp16_precision',
};

function entriesFor(name: string, { deviceId = 0, ...rest }: Options): Entries {
  // onnxruntime-node reads no other option of these three.
  if (['cuda', 'dml', 'tensorrt'].includes(name)) return [['device_id', String(checkDevice(deviceId, 'deviceId'))]];
  const text = (value: unknown): string =>
    Array.isArray(value) ? value.join('\n') : String(typeof value === 'boolean' ? Number(value) : value);
  return Object.entries(rest).map(([key, value]) => [RENAMED[key] ?? key, text(value)]);
}

/** It leaves out the CPU, which ONNX Runtime puts behind every other provider. */
export function parseProviders(providers: unknown, option: string): [string, Entries][] {
  if (!Array.isArray(providers)) throw wrongType(option, 'an array', providers);
  return providers.flatMap((provider): [string, Entries][] => {
    const { name, ...options } = typeof provider === 'string' ? { name: provider } : provider;
    if (name === 'cpu') return [];
    if (!Object.hasOwn(NAMES, name))
      throw outOfRange('a provider', `cpu or one of ${Object.keys(NAMES).join(', ')}`, name);
    return [[NAMES[name], entriesFor(name, options)]];
  });
}
