// What a subcommand is. One table of flags drives both its parsing and its help.

import { InvalidArgumentError, Option, type Command as Parser } from 'commander';

/** A mistake on the command line. */
export class UsageError extends Error {}

export interface Flag {
  /** What the help calls its value. A flag without one is a switch. */
  readonly value?: string;
  /** A letter that stands for it. */
  readonly short?: string;
  readonly help: string;
}

export type Flags = Record<string, Flag>;

/** By flag name: its text, or 'true' for a switch. */
export type FlagValues = Record<string, string | undefined>;

export interface Command {
  /** As commander writes them, such as `<file>`. */
  readonly operands?: string;
  readonly description: string;
  readonly flags: Flags;
  /** Resolves to the exit status. */
  run(flags: FlagValues, operands: string[]): Promise<number>;
}

export const JSON_FLAG: Flags = { json: { help: 'Print the result as JSON' } };

function checkValue(text: string): string {
  if (text === '' || text.startsWith('--')) throw new InvalidArgumentError('It needs a value.');
  return text;
}

export function define(parser: Parser, { operands, description, flags, run }: Command): void {
  if (operands) parser.arguments(operands);
  for (const [name, { value, short, help }] of Object.entries(flags)) {
    const option = new Option(`${short ? `-${short}, ` : ''}--${name}${value ? ` <${value}>` : ''}`, help);
    parser.addOption(value ? option.argParser(checkValue) : option);
  }
  parser.description(description).action(async () => {
    const given = parser.options.map((option) => [
      option.name(),
      parser.getOptionValue(option.attributeName())?.toString(),
    ]);
    process.exitCode = await run(Object.fromEntries(given), parser.args);
  });
}

export function wholeNumberFlag(flags: FlagValues, name: string): number | undefined {
  const text = flags[name];
  if (text === undefined) return undefined;
  if (!/^\d{1,9}$/.test(text)) throw new UsageError(`expected --${name} to be a whole number, received "${text}"`);
  return Number(text);
}
