#!/usr/bin/env node
// The `cuda-allocator` command: picks a subcommand, and turns what it throws into a message and an exit status.

import { CommanderError, Command as Parser } from 'commander';
import { isBadArgument } from '../common/errors.js';
import { type Command, define, UsageError } from './command.js';
import { ignoreRecording } from './environment.js';

/** Each has its summary, and loads on demand, so that one command never pays for another's imports. */
const COMMANDS: Record<string, [summary: string, load: () => Command]> = {
  bench: [
    'Compare settings on the bundled workloads, or time prefetch or sleep',
    () => require('./commands/bench.js').bench,
  ],
  'bench pipeline': [
    'Measure how busy prefetch keeps the GPU',
    () => require('./commands/bench-pipeline.js').benchPipeline,
  ],
  'bench swap': ['Measure how fast a pool sleeps and wakes', () => require('./commands/bench-swap.js').benchSwap],
  replay: ['Run a trace through the allocator', () => require('./commands/replay.js').replay],
  report: ['Draw a trace as a page that works offline', () => require('./commands/report.js').report],
  tune: ['Find the thresholds that suit a trace', () => require('./commands/tune.js').tune],
  doctor: ['Check the driver, the devices and the settings', () => require('./commands/doctor.js').doctor],
};

async function main(args: string[]): Promise<void> {
  const program = new Parser('cuda-allocator')
    .version(require('../../package.json').version)
    .enablePositionalOptions()
    .exitOverride()
    .configureOutput({
      outputError: (text) =>
        console.error(
          text
            .replace(/^error:/, 'cuda-allocator:')
            .trim()
            .replace('\n', ' '),
        ),
    });
  for (const [path, [summary, load]] of Object.entries(COMMANDS)) {
    const [first, second] = path.split(' ');
    const parent = program.commands.find((each) => each.name() === first) ?? program;
    const parser = parent.command(second ?? first).summary(summary);
    if (args.includes(second ?? first)) define(parser, load());
  }
  await program.parseAsync(args, { from: 'user' });
}

ignoreRecording();
main(process.argv.slice(2)).catch((error: NodeJS.ErrnoException) => {
  const misuse = error instanceof UsageError || isBadArgument(error);
  // Other expected errors have a `code`. So has the TypeError that Node throws when a bug misuses it.
  const expected = misuse || (error.code && !(error instanceof TypeError || error instanceof RangeError));
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? 0 : 2; // it has printed the help or the mistake
  } else {
    console.error(`cuda-allocator: ${expected ? error.message : error.stack}`);
    process.exitCode = misuse ? 2 : 1;
  }
});
