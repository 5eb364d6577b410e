// Runs the cases on whatever CUDA driver the process finds, with no test framework: node test/conformance/run.js
const ca = require('cuda-allocator');
const { cases, modes } = require('./cases.js');

/** @returns {Promise<boolean>} Whether every case passed. */
async function main() {
  let passed = true;
  ca.configure({ backend: 'cuda' });
  console.log(`# ${ca.devices()[0].name}`);
  for (const [modeName, mode] of Object.entries(modes)) {
    if (mode.backend !== 'cuda') continue;
    for (const [name, run] of Object.entries(cases)) {
      try {
        await run(mode);
        console.log(`ok ${modeName}: ${name}`);
      } catch (error) {
        console.log(`not ok ${modeName}: ${name}\n${error.stack}`);
        passed = false;
      }
      ca.shutdown();
    }
  }
  return passed;
}

// Node exits with 0 when only a promise that never resolves is left, so the run counts as failed until it ends.
process.exitCode = 1;
main().then((passed) => {
  process.exitCode = passed ? 0 : 1;
});
