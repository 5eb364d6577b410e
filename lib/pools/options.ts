// Checks the options that code gives. The addon reads those of the environment.
import type { NativeLimit, SharedOptions } from '../binding/native.js';
import { badArgument, checkBoolean, checkDevice, checkOptions, outOfRange, wrongType } from '../common/errors.js';
import { parseSize } from '../common/size.js';
import { suggest } from '../common/suggest.js';
import type { Options } from '../common/types.js';

/** The options that belong to the thread that sets them. */
export type ThreadOptions = Pick<Options, 'collect' | 'captureStacks' | 'onPressure'>;

export interface ParsedOptions {
  shared: SharedOptions;
  thread: ThreadOptions;
  device?: number;
}

const SMALLEST_THRESHOLD = 2 * 1024 ** 2;
const LONGEST_TIMEOUT = 2 ** 31 - 1;

const isOff = (value: unknown): boolean =>
  value === Number.POSITIVE_INFINITY || (typeof value === 'string' && /^(off|infinity)$/i.test(value.trim()));

function sizeOrOff(value: unknown, name: string): number {
  return isOff(value) ? Number.POSITIVE_INFINITY : parseSize(value, name);
}

function threshold(value: unknown, name: string): number {
  const bytes = sizeOrOff(value, name);
  if (bytes < SMALLEST_THRESHOLD)
    throw outOfRange(name, "at least 2 MiB (a bare number counts bytes; try '256MiB')", value);
  return bytes;
}

function limit(value: unknown, name: string): NativeLimit {
  const fraction = typeof value === 'number' || typeof value === 'string' ? Number(value) : 0;
  if (fraction > 0 && fraction < 1)
    throw outOfRange(name, `bytes, or a share written as '${Number((fraction * 100).toPrecision(12))}%'`, value);
  if (typeof value !== 'string' || !value.trim().endsWith('%')) return sizeOrOff(value, name);
  const percent = Number(/^(\d{1,30}(?:\.\d{1,30})?|\.\d{1,30}) ?%$/.exec(value.trim())?.[1]);
  if (!(percent > 0 && percent <= 100)) throw outOfRange(name, 'a share above 0% and at most 100%', value);
  return { share: percent / 100 };
}

function headroom(value: unknown, name: string): number {
  return typeof value === 'string' && /^off$/i.test(value.trim()) ? 0 : parseSize(value, name);
}

function timeout(value: unknown, name: string): number {
  if (isOff(value)) return 0;
  const expected = `milliseconds from 1 to ${LONGEST_TIMEOUT}, or Infinity`;
  if (typeof value !== 'number') throw wrongType(name, expected, value);
  if (!(value >= 1 && value <= LONGEST_TIMEOUT)) throw outOfRange(name, expected, value);
  return value;
}

function sleepAfter(value: unknown, name: string): number | null {
  if (value === 'off') return null;
  const expected = `milliseconds from 0 to ${LONGEST_TIMEOUT}, Infinity or 'off'`;
  if (typeof value !== 'number') throw wrongType(name, expected, value);
  if (!(value >= 0 && (value <= LONGEST_TIMEOUT || value === Infinity))) throw outOfRange(name, expected, value);
  return value;
}

function oneOf<Choice>(...choices: Choice[]): (value: unknown, name: string) => Choice {
  return (value, name) => {
    if (choices.includes(value as Choice)) return value as Choice;
    const expected = choices.map((choice) => (typeof choice === 'string' ? `'${choice}'` : choice)).join(', ');
    throw (typeof value === 'string' ? outOfRange : wrongType)(name, `one of ${expected}`, value);
  };
}

function peers(value: unknown, name: string): number[] | 'all' {
  if (value === 'all') return value;
  const expected = "a list of devices, such as [1, 2], or 'all'";
  if (!Array.isArray(value)) throw (typeof value === 'string' ? outOfRange : wrongType)(name, expected, value);
  return Array.from(value, (device) => checkDevice(device, `each of ${name}`));
}

function callback(value: unknown, name: string): Options['onPressure'] {
  if (typeof value !== 'function') throw wrongType(name, 'a function', value);
  return value as Options['onPressure'];
}

const PARSERS = {
  splitThreshold: threshold,
  recycleThreshold: threshold,
  limit,
  maxCached: sizeOrOff,
  headroom,
  pinnedLimit: limit,
  idleTimeout: timeout,
  sleepAfter,
  backend: oneOf('auto', 'cuda', 'host'),
  virtualMemory: oneOf<'auto' | boolean>('auto', true, false),
  peers,
  retain: checkBoolean,
  collect: oneOf<boolean | 'all'>(true, false, 'all'),
  captureStacks: checkBoolean,
  onPressure: callback,
} satisfies Record<keyof Options, (value: unknown, name: string) => unknown>;

const CODE_ONLY_OPTIONS = ['onPressure', 'retain', 'sleepAfter'] as const;

/** The options that a variable can set. */
export type VariableOption = Exclude<keyof Options, (typeof CODE_ONLY_OPTIONS)[number]>;

const OPTION_NAMES = Object.keys(PARSERS) as (keyof Options)[];
export const VARIABLE_OPTIONS = OPTION_NAMES.filter(
  (option): option is VariableOption => !CODE_ONLY_OPTIONS.some((name) => name === option),
);
const THREAD_OPTIONS: readonly string[] = ['collect', 'captureStacks', 'onPressure'];

// No prototype, so that nothing added to Object.prototype can pass for a checked option.
const empty = (): ParsedOptions => ({ shared: Object.create(null), thread: {} });

/** As `parseOptions`, for `configure`, whose options are required. */
export function parseChanges(options: unknown): ParsedOptions {
  if (options === undefined) throw wrongType('options', 'an object', options);
  return parseOptions(options);
}

export function parseOptions(options: unknown): ParsedOptions {
  const given = checkOptions(options, [...OPTION_NAMES, 'device']);
  const parsed = empty();
  for (const option of OPTION_NAMES) {
    const value = given[option];
    const target = THREAD_OPTIONS.includes(option) ? parsed.thread : parsed.shared;
    if (value !== undefined) Object.assign(target, { [option]: PARSERS[option](value, option) });
    else if (option === 'onPressure' && option in given) parsed.thread.onPressure = undefined;
  }
  const { device } = given;
  if (device !== undefined) parsed.device = checkDevice(device);
  return parsed;
}

/** Refuses what belongs to the process, among the options of an Allocator. */
export function checkPrivate(parsed: ParsedOptions): ParsedOptions {
  if (parsed.shared.pinnedLimit === undefined) return parsed;
  throw new TypeError('An Allocator has no pinnedLimit, as the process has one pinned pool. Pass it to configure().');
}

/** Refuses what belongs to an Allocator, among the options of the default pools. */
export function checkShared(parsed: ParsedOptions): ParsedOptions {
  if (parsed.shared.sleepAfter === undefined) return parsed;
  throw badArgument(new TypeError('The default pools cannot sleep. Pass sleepAfter to new Allocator().'));
}

export function variableOf(option: string): string {
  return `CUDA_ALLOCATOR_${option.replace(/[A-Z]/g, '_$&').toUpperCase()}`;
}

/** A sentence for each `CUDA_ALLOCATOR_*` variable that is no setting. */
export function unknownVariables(environment: Record<string, string | undefined>): string[] {
  const prefix = variableOf('');
  const known = [...VARIABLE_OPTIONS, 'record'].map((option) => variableOf(option).slice(prefix.length));
  return Object.keys(environment).flatMap((name) => {
    const upper = name.toUpperCase();
    // On Windows, a variable is found in any case.
    const heeded = known.includes(upper.slice(prefix.length)) && environment[upper] === environment[name];
    // node-gyp-build reads the last one.
    if (!upper.startsWith(prefix) || heeded || upper === variableOf('prebuild')) return [];
    return `${name} is not a setting. ${suggest(name.slice(prefix.length), known, 'settings', (each) => prefix + each)}`;
  });
}
