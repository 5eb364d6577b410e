// The two settings that a report compares, from its flags.

import { parseSize } from '../../common/size.js';
import { allocatorOptions, limitWithin, OPTION_FLAGS } from '../allocator-flags.js';
import { type Flags, type FlagValues, UsageError } from '../command.js';
import type { AllocatorOptions } from '../player.js';

const { backend: _alwaysHost, ...optionFlags } = OPTION_FLAGS;

export const SETTING_FLAGS: Flags = {
  capacity: { value: 'SIZE', help: "The device's memory (default: ample)" },
  ...optionFlags,
};

export function settingOf(flags: FlagValues): AllocatorOptions {
  const capacity = flags.capacity === undefined ? undefined : parseSize(flags.capacity, '--capacity');
  const options = allocatorOptions(flags);
  return { ...options, limit: limitWithin(capacity, options) };
}

/** The first setting, with the changes that `--versus` lists. */
export function versusOf(flags: FlagValues, versus: string): AllocatorOptions {
  const changes = versus.split(',').map((change) => {
    const [, name, text] = /^\s*([^=\s]+)\s*=\s*(\S.*?)\s*$/.exec(change) ?? [];
    if (name === undefined) {
      throw new UsageError(`expected --versus to list FLAG=VALUE, as in split-threshold=512MiB, received "${change}"`);
    }
    if (!Object.hasOwn(SETTING_FLAGS, name)) {
      throw new UsageError(
        `expected --versus to name one of ${Object.keys(SETTING_FLAGS).join(', ')}, received "${name}"`,
      );
    }
    return [name, text];
  });
  try {
    return settingOf({ ...flags, ...Object.fromEntries(changes) });
  } catch (error) {
    throw new UsageError(`in --versus: ${(error as Error).message}`);
  }
}
