// Says what to do when ONNX Runtime cannot load its CUDA provider.
import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { codedError } from '../common/errors.js';

const PROVIDER = 'libonnxruntime_providers_cuda.so';
const SYMPTOM =
  /providers_(cuda|shared)|Cuda: Failed to load|\[cuda\] backend not found|CUDA execution provider is not enabled/;
const USE_CPU = "To run on the CPU, attach an Allocator whose backend is 'host'.";

function diagnose(library: string): string {
  if (process.platform !== 'linux' || process.arch !== 'x64')
    return `onnxruntime-node has a CUDA provider only for Linux x64, and this is ${process.platform} ${process.arch}.`;
  if (existsSync(join(dirname(library), PROVIDER)))
    return "ONNX Runtime's CUDA provider did not load. Install the CUDA and cuDNN libraries that ONNX Runtime logs as missing, and put them on LD_LIBRARY_PATH.";
  return (
    `ONNX Runtime's CUDA provider is not installed: ${dirname(library)} has no ${PROVIDER}. ` +
    "It exists only for Linux x64, as a download that onnxruntime-node's install script makes. " +
    'Let that script run, with `ONNXRUNTIME_NODE_INSTALL=cuda12 npm rebuild onnxruntime-node`.'
  );
}

export const whyNoProvider = (library: string): string => `${diagnose(library)} ${USE_CPU}`;

/** Returns any other error as it is. */
export function explainMissingProvider(error: unknown, library: string): unknown {
  const message = (error as Error | undefined)?.message;
  if (typeof message !== 'string' || !SYMPTOM.test(message)) return error;
  const explained = codedError('ERR_CUDA_UNAVAILABLE', `${whyNoProvider(library)}\nONNX Runtime said: ${message}`);
  return Object.assign(explained, { cause: error });
}
