// What the pools do, in relaxed mode, while another library captures a graph in global mode.
const { once } = require('node:events');
const { join } = require('node:path');
const { Worker } = require('node:worker_threads');
const { Stream } = require('cuda-allocator');
const cuda = require('../driver.js');
const { internal } = require('../package-files.js');
const { MiB } = require('./rig.js');

const { cu, call, make, isCapturing, recordEvent, relax } = cuda;
const { handleCycle } = internal('cli/baselines.js');

/**
 * Calls `act` in the middle of a capture, then replays the graph. It throws if the capture was ruined.
 * @param {import('./rig.js').Rig} rig
 * @param {(capturing: bigint) => unknown} act
 * @param {Stream} [stream]
 * @returns {Promise<import('./rig.js').Finding>}
 */
async function duringCapture({ driver, payloads }, act, stream = new Stream()) {
  const memory = { address: driver.rawAlloc(MiB), byteLength: MiB };
  driver.beginCapture(stream.handle);
  payloads.write(memory, stream);
  await act(stream.handle);
  payloads.keepWriting(memory, 0, stream);
  driver.endCapture(stream.handle);
  driver.launchGraph(stream.handle);
  payloads.check(memory, stream);
  const wrong = payloads.takeWrongWords();
  return { holds: wrong === 0, detail: `the graph replayed with ${wrong} wrong words` };
}

/** @type {Record<string, import('./rig.js').Probe>} */
module.exports = {
  'second-thread': {
    question: 'Does a capture survive an event that a second thread records on its stream?',
    run: (rig) =>
      duringCapture(rig, (stream) =>
        once(new Worker(join(__dirname, 'second-thread.js'), { workerData: stream }), 'message'),
      ),
  },
  'stale-event': {
    question: 'Is a query refused for an event from a capture that has ended, rather than answered "done"?',
    async run(rig) {
      let event = 0n;
      await duringCapture(rig, (stream) => {
        event = recordEvent(stream);
      });
      const code = cu.cuEventQuery(event);
      return { holds: code !== 0 && code !== cuda.CUDA_ERROR_NOT_READY, detail: `cuEventQuery returned ${code}` };
    },
  },
  events: {
    question: "Does a capture survive another stream's cuStreamQuery, cuEventRecord and cuEventQuery?",
    run(rig) {
      const { driver } = rig;
      const other = driver.createStream();
      return duringCapture(rig, () => {
        driver.streamIdle(other);
        driver.recordAndQuery(other);
      });
    },
  },
  'stream-queries': {
    question: 'Does a capture survive cuStreamGetCtx, cuStreamGetId and cuStreamIsCapturing on another stream?',
    run(rig) {
      relax();
      const other = rig.driver.createStream();
      return duringCapture(rig, () => {
        call('cuStreamGetCtx', other, [null]);
        call('cuStreamGetId', other, [0]);
        if (isCapturing(other)) throw new Error('the other stream is said to be capturing');
      });
    },
  },
  'own-status': {
    question: 'Does a capture survive cuStreamIsCapturing on its own stream, in global mode, and does that show it?',
    run: (rig) =>
      duringCapture(rig, (stream) => {
        if (!isCapturing(stream)) throw new Error('the stream is said not to be capturing');
      }),
  },
  segments: {
    question: 'Does a capture survive cuMemGetInfo, cuMemAlloc and cuMemFree?',
    run: (rig) =>
      duringCapture(rig, () => {
        rig.driver.freeBytes();
        rig.driver.rawFree(rig.driver.rawAlloc(2 * MiB));
      }),
  },
  handles: {
    question: 'Does a capture survive the virtual-memory calls?',
    run: (rig) => duringCapture(rig, () => handleCycle(rig.driver, rig.driver.granularity(), (_, act) => act())),
  },
  'joined-stream': {
    question: 'Does a stream that forks from a capture and joins it again show when that capture ends?',
    async run(rig) {
      relax();
      const watcher = rig.driver.createStream();
      let during = false;
      const { holds } = await duringCapture(rig, (stream) => {
        call('cuStreamWaitEvent', watcher, recordEvent(stream), 0);
        call('cuStreamWaitEvent', stream, recordEvent(watcher), 0);
        during = isCapturing(watcher);
      });
      const after = isCapturing(watcher);
      return { holds: holds && during && !after, detail: `capturing before the end: ${during}; after it: ${after}` };
    },
  },
  'default-stream': {
    question: "Does cuStreamIsCapturing on the default stream reveal a blocking stream's capture, and leave it valid?",
    async run(rig) {
      relax();
      let code = 0;
      const ask = () => {
        code = cu.cuStreamIsCapturing(null, [0]);
      };
      const { holds } = await duringCapture(rig, ask, Stream.from(make('cuStreamCreate', cuda.CU_STREAM_DEFAULT)));
      return { holds: holds && code === cuda.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, detail: `it returned ${code}` };
    },
  },
};
