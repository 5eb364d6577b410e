import * as transformers from '@huggingface/transformers';
import { attach } from 'cuda-allocator/transformers';
import generate from './generate.cjs';

await generate(transformers, attach);
