// The allocator's options as flags. A flag takes the same text as the option's environment variable.

import { native } from '../binding/native.js';
import type { Options, Size } from '../index.js';
import { VARIABLE_OPTIONS, type VariableOption, variableOf } from '../pools/options.js';
import { type Flag, type Flags, type FlagValues, UsageError, wholeNumberFlag } from './command.js';
import type { AllocatorOptions } from './player.js';

/** Typed so that a new option does not compile until it has a flag. */
const FLAG_BY_OPTION: Record<VariableOption, Flag> = {
  splitThreshold: { value: 'SIZE|off', help: 'Requests this large get a whole block, cached but never split' },
  recycleThreshold: { value: 'SIZE|off', help: 'Requests this large get a whole block, given back once freed' },
  limit: { value: 'SIZE|N%', help: 'Most bytes reserved, or a share of the capacity' },
  maxCached: { value: 'SIZE|off', help: 'Most idle bytes kept' },
  headroom: { value: 'SIZE|off', help: 'Bytes of the device left free for others' },
  virtualMemory: { value: 'auto|true|false', help: 'Virtual memory, or segments if false' },
  pinnedLimit: { value: 'SIZE|N%', help: 'Most pinned bytes reserved' },
  idleTimeout: { value: 'MS|off', help: 'Time without an allocation after which the cache is emptied' },
  peers: { value: 'N,N|all', help: 'Devices whose kernels may touch the memory' },
  collect: { value: 'true|false|all', help: 'Force a garbage collection when memory is short (default: false)' },
  captureStacks: { value: 'true|false', help: 'Note where each buffer was allocated' },
  backend: { value: 'auto|cuda|host', help: 'Where to run (default: cuda if there is a GPU, else host)' },
};

const flagOf = (option: string): string => option.replace(/[A-Z]/g, '-$&').toLowerCase();

export const OPTION_FLAGS: Flags = Object.fromEntries(
  Object.entries(FLAG_BY_OPTION).map(([option, flag]) => [flagOf(option), flag]),
);

export const BACKEND_FLAGS: Flags = {
  backend: FLAG_BY_OPTION.backend,
  device: { value: 'N', help: 'The GPU to run on (default: 0)' },
};

export function allocatorOptions(flags: FlagValues): AllocatorOptions {
  const given = VARIABLE_OPTIONS.flatMap((option) => {
    const text = flags[flagOf(option)];
    return text === undefined ? [] : [[option, parseFlag(option, text)]];
  });
  return { ...Object.fromEntries(given), device: wholeNumberFlag(flags, 'device') };
}

function parseFlag(option: keyof Options, text: string): unknown {
  try {
    const { shared, thread } = native.readEnvironment({ [variableOf(option)]: text });
    const [value] = Object.values({ ...shared, ...thread });
    // "80%" and "off" parse to forms that only the addon takes, so those go on as text.
    return (typeof value === 'object' && !Array.isArray(value)) || (typeof value === 'number' && !/^\d+$/.test(text))
      ? text
      : value;
  } catch (error) {
    throw new UsageError((error as Error).message.replace(variableOf(option), `--${flagOf(option)}`));
  }
}

/** The `limit` that stands for a device of this capacity, with the user's own limit applied to it. */
export function limitWithin(capacity: number | undefined, options: AllocatorOptions): Size | undefined {
  const own = options.limit ?? (process.env[variableOf('limit')]?.trim() || undefined);
  if (own === undefined || capacity === undefined) return own ?? capacity;
  const { limit = capacity } = native.readEnvironment({ [variableOf('limit')]: String(own) }).shared;
  return typeof limit === 'number' ? Math.min(limit, capacity) : Math.floor(limit.share * capacity);
}
