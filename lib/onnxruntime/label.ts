// The name under which a model's memory is reported.
import { basename, dirname, parse, resolve } from 'node:path';
import type { Model } from './types.js';

/** transformers.js keeps a model's files in `NAME/onnx/`, and many other models are `NAME/model.onnx`. */
export function defaultLabel(model: Model): string {
  if (typeof model !== 'string') return 'unnamed model';
  const { dir, name } = parse(resolve(model));
  if (basename(dir) === 'onnx') return basename(dirname(dir)) || name;
  return (name === 'model' && basename(dir)) || name;
}
