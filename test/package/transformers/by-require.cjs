const transformers = require('@huggingface/transformers');
const { attach } = require('cuda-allocator/transformers');

require('./generate.cjs')(transformers, attach);
