// What attach() returns fits transformers.js's own types, whole or in either order of a spread.
import { AutoModel, env, pipeline } from '@huggingface/transformers';
import { Allocator } from 'cuda-allocator';
import { attach } from 'cuda-allocator/transformers';

env.allowRemoteModels = false;
using allocator = new Allocator({ backend: 'host' });
const options = attach({ allocator, session_options: { intraOpNumThreads: 1 } });
const embed = await pipeline('feature-extraction', './model', { device: 'cpu', dtype: 'fp32', ...options });
await embed('the pool');
await embed.dispose();
const model = await AutoModel.from_pretrained('./model', { ...options, dtype: 'fp32' });
await model.dispose();

const whole = await AutoModel.from_pretrained('./model', attach({ allocator, device: 'cpu', dtype: 'fp32' }));
await whole.dispose();

// @ts-expect-error: a slip beside a right option
export const slip = () => attach({ session_options: { logSeverityLevel: 4, intraOpNumThread: 1 } });
// @ts-expect-error: it takes a number
export const wrongType = () => attach({ session_options: { intraOpNumThreads: '1' } });
// @ts-expect-error: transformers.js has no such `dtype`
export const misuse = () => AutoModel.from_pretrained('./model', attach({ dtype: 'fp7' }));
