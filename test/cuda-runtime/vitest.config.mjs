import { defineConfig } from 'vitest/config';
import base from '../../vitest.config.mjs';

// These files end in .check.mjs so that `npm test`, which downloads nothing, leaves them out.
export default defineConfig({ test: { ...base.test, include: ['test/cuda-runtime/*.check.mjs'] } });
