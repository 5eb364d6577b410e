#!/usr/bin/env node
// The `cuda-allocator` command: picks a subcommand, and turns what it throws into a message and an exit status.

import { isBadArgument } from '../common/errors.js';
import { type Command, helpOf, parseFlags, UsageError } from './command.js';
import { ignoreRecording } from './environment.js';
import { formatTable } from './table.js';

/** Loaded on demand, so that one command never pays for another's imports. */
const COMMANDS: Record<string, { summary: string; load: () => Command }> = {
  bench: { summary: 'Compare settings on the bundled workloads', load: () => require('./commands/bench.js').bench },
  'bench pipeline': {
    summary: 'Measure how busy prefetch keeps the GPU',
    load: () => require('./commands/bench-pipeline.js').benchPipeline,
  },
  'bench swap': {
    summary: 'Measure how fast a pool sleeps and wakes',
    load: () => require('./commands/bench-swap.js').benchSwap,
  },
  replay: { summary: 'Run a trace through the allocator', load: () => require('./commands/replay.js').replay },
  report: { summary: 'Draw a trace as a page that works offline', load: () => require('./commands/report.js').report },
  tune: { summary: 'Find the thresholds that suit a trace', load: () => require('./commands/tune.js').tune },
  doctor: {
    summary: 'Check the driver, the devices and the settings',
    load: () => require('./commands/doctor.js').doctor,
  },
};

function help(): string {
  const commands = Object.entries(COMMANDS).map(([name, { summary }]) => [`  ${name}`, summary]);
  return [
    'Usage: cuda-allocator COMMAND [options]',
    `Commands:\n${formatTable(commands)}`,
    "Run cuda-allocator COMMAND --help for a command's options, or cuda-allocator --version.",
  ].join('\n\n');
}

async function main([name, ...args]: string[]): Promise<number> {
  if (name === undefined) {
    console.error(help());
    return 2;
  }
  if (name === 'help' && args.length > 0) return main([...args, '--help']);
  if (name === 'help' || name === '--help' || name === '-h') {
    console.log(help());
    return 0;
  }
  if (name === '--version') {
    console.log(require('../../package.json').version);
    return 0;
  }
  if (Object.hasOwn(COMMANDS, `${name} ${args[0]}`)) return main([`${name} ${args[0]}`, ...args.slice(1)]);
  if (!Object.hasOwn(COMMANDS, name)) {
    throw new UsageError(`unknown command "${name}"; expected one of ${Object.keys(COMMANDS).join(', ')}`);
  }
  const command = COMMANDS[name].load();
  const { flags, operands } = parseFlags(args, command.flags);
  if (!flags.help) return command.run(operands, flags);
  console.log(helpOf(command));
  return 0;
}

ignoreRecording();
main(process.argv.slice(2)).then(
  (status) => {
    process.exitCode = status;
  },
  (error: NodeJS.ErrnoException) => {
    const misuse = error instanceof UsageError || isBadArgument(error);
    // Other expected errors have a `code`. So has the TypeError that Node throws when a bug misuses it.
    const expected = misuse || (error.code && !(error instanceof TypeError || error instanceof RangeError));
    console.error(`cuda-allocator: ${expected ? error.message : error.stack}`);
    process.exitCode = misuse ? 2 : 1;
  },
);
