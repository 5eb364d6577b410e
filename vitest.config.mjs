import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/**/*.test.mjs'],
    // The pools and the simulated driver belong to a process, so each file gets its own.
    pool: 'forks',
    maxWorkers: 3, // keeps two cores busy while a test waits
    testTimeout: 60_000,
    server: { deps: { external: [/\/dist\//, /\/test\/support\//] } },
  },
});
