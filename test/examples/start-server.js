const { createInterface } = require('node:readline');
const { runNode } = require('../support/programs.js');

/** Starts an example's server on a free port. `stop` resolves to `{ status, stderr }`. */
async function startServer(env, args = [], file = 'examples/server.js') {
  const running = runNode([file, '--port', '0', ...args], { env });
  const { value: greeting } = await createInterface(running.child.stdout)[Symbol.asyncIterator]().next();
  if (greeting === undefined) throw new Error(`The server did not start: ${(await running).stderr}`);
  return {
    greeting,
    port: Number(greeting.match(/:(\d+),/)[1]),
    async stop() {
      running.child.kill('SIGTERM');
      const { status, signal, stderr } = await running;
      return { status: status ?? signal, stderr };
    },
  };
}

module.exports = { startServer };
