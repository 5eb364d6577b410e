// The traces that ship with the package.

import { join } from 'node:path';

export const WORKLOADS: ReadonlyMap<string, string> = new Map([
  ['speech', 'wav2vec2 training, dynamic batching'],
  ['finetune', 'GPT-2 fine-tuning, variable length'],
  ['llmserve', 'Llama serving, growing KV cache'],
  ['embed', 'BERT embeddings, varying batch'],
  ['resnet', 'ResNet-50 training, fixed batch'],
  ['ocr-detect', "PP-OCRv4's detector on ONNX Runtime, varying image size"],
  ['four-models', 'four models on ONNX Runtime, in one server'],
  ['survivors', 'small adapters that outlive a model'],
]);

export function workloadFile(name: string): string {
  const file = name === 'survivors' ? 'survivors/adapters' : name;
  return join(__dirname, '..', '..', 'workloads', `${file}.csv.gz`);
}
