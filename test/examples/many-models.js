const assert = require('node:assert/strict');
const { setTimeout: sleep } = require('node:timers/promises');
const { startServer } = require('./start-server.js');

/** Sends examples/many-models.js concurrent requests, before and after its models have slept. Returns its stats. */
async function checkManyModels(file, env) {
  const server = await startServer(env, ['--sleep-after', '50'], file);
  const get = (path) => fetch(`http://127.0.0.1:${server.port}/${path}`);
  const json = async (path) => (await get(path)).json();
  const askAll = () =>
    Promise.all(['chat', 'summarize', 'embed', 'chat'].map((name) => json(`${name}?text=the+cache`)));
  try {
    const first = await askAll();
    assert.match(first[0][0].generated_text, /^the cache/);
    assert.equal(first[2][0].length, 64);
    while (Object.values(await json('stats')).some(({ reservedBytes }) => reservedBytes > 0)) await sleep(20);
    const [again, stats] = [await askAll(), await json('stats')];
    // On the simulated driver no kernel computes.
    if (stats.chat.backend === 'host') assert.deepEqual(again, first);
    assert.deepEqual([(await get('chat')).status, (await get('other?text=a')).status], [400, 404]);
    for (const { wakes } of Object.values(stats)) assert.ok(wakes > 0);
    return stats;
  } finally {
    assert.deepEqual(await server.stop(), { status: 0, stderr: '' });
  }
}

module.exports = { checkManyModels };
