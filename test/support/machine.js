// What this machine has, for the tests that depend on it. The package is not asked, or a fault in it could skip its test.
const { outputOf, runNodeSync } = require('./programs.js');

const [STUB_LIBRARY, NO_DEVICE] = [34, 100];

/** In a new process, loads the library and evaluates the expression. Gives null if it does not load; any other error throws. */
function ask(name, expression, env) {
  const source = `const koffi = require('koffi');
    let library;
    try { library = koffi.load('${name}'); } catch {}
    JSON.stringify(library ? ${expression} : null)`;
  return JSON.parse(outputOf(runNodeSync(['-p', source], { env })));
}

/** Whether a driver is found with an empty LD_LIBRARY_PATH. */
const hasDriver = () => ask('libcuda.so.1', 'true', { LD_LIBRARY_PATH: '' }) !== null;

/** A driver that fails to start for another reason counts as a GPU, so that the tests show its error. */
const hasGpu = () =>
  ![null, STUB_LIBRARY, NO_DEVICE].includes(ask('libcuda.so.1', "library.func('cuInit', 'int', ['uint'])(0)"));

/** A checkout needs no OpenBLAS, but CI must not skip its tests. */
const skipsOpenBlas = () => !process.env.CI && ask('libopenblas.so.0', 'true') === null;

module.exports = { hasDriver, hasGpu, skipsOpenBlas };
