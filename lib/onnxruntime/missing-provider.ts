// Says what to do when ONNX Runtime cannot load its CUDA provider.
import { existsSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { codedError } from '../common/errors.js';

const PROVIDER = 'libonnxruntime_providers_cuda.so';
const SYMPTOM =
  /providers_(cuda|shared)|Cuda: Failed to load|\[cuda\] backend not found|CUDA execution provider is not enabled|driver version is insufficient/;
const USE_CPU = "To run on the CPU, attach an Allocator whose backend is 'host'.";

export const hasProvider = (library: string): boolean => existsSync(join(dirname(library), PROVIDER));

/** ONNX Runtime moved to CUDA 13 in 1.27, and onnxruntime-node kept the name `cuda12` for the download. */
function requirements(library: string): string {
  const { version } = JSON.parse(readFileSync(join(library, '../../../../../package.json'), 'utf8'));
  const needs =
    Number(version.split('.')[1]) >= 27
      ? 'CUDA 13, cuDNN 9 and driver 580 or later, although its download is named cuda12'
      : 'CUDA 12 and cuDNN 9';
  return `The provider of onnxruntime-node ${version} needs ${needs}.`;
}

/** `library` is onnxruntime-node's addon. */
export function diagnose(library: string): string {
  if (process.platform !== 'linux' || process.arch !== 'x64')
    return `onnxruntime-node has a CUDA provider only for Linux x64, and this is ${process.platform} ${process.arch}.`;
  if (hasProvider(library))
    return `ONNX Runtime's CUDA provider did not load. ${requirements(library)} Put their libraries on LD_LIBRARY_PATH.`;
  return (
    `ONNX Runtime's CUDA provider is not installed: ${dirname(library)} has no ${PROVIDER}. ` +
    "It exists only for Linux x64, as a download that onnxruntime-node's install script makes. " +
    'Let that script run, with `ONNXRUNTIME_NODE_INSTALL=cuda12 npm rebuild onnxruntime-node`. ' +
    requirements(library)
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
