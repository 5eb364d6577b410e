// Checks the options of a session of ours, and of its runs. As in onnxruntime-node, unknown ones are ignored.
import { checkBoolean, checkInteger, checkView, outOfRange, wrongType } from '../common/errors.js';
import { parseProviders } from './providers.js';
import type { Model, Options } from './types.js';

type Parser = (value: unknown, name: string) => unknown;

const INT_MAX = 2 ** 31 - 1;
// A run that returned before its streams were idle would let its inputs be reused too early, so this is left out.
const NO_WAIT = 'disable_synchronize_execution_providers';

const count: Parser = (value, name) => checkInteger(value, name, 0, INT_MAX);
const severity: Parser = (value, name) => checkInteger(value, name, 0, 4);

function text(value: unknown, name: string): string {
  if (typeof value !== 'string' || value.includes('\0'))
    throw wrongType(name, 'a string without null characters', value);
  return value;
}

function entriesOf(value: unknown, name: string): [string, unknown][] {
  if (typeof value !== 'object' || value === null) throw wrongType(name, 'an object', value);
  return Object.entries(value);
}

const oneOf =
  (codes: Record<string, number>): Parser =>
  (value, name) => {
    if (typeof value === 'string' && Object.hasOwn(codes, value)) return codes[value];
    throw outOfRange(name, `one of ${Object.keys(codes).join(', ')}`, value);
  };

/** `{ a: { b: '1' } }` is the entry `a.b`. */
function configEntries(value: unknown, name: string, prefix = ''): [string, string][] {
  return entriesOf(value, name).flatMap(([key, inner]): [string, string][] =>
    typeof inner === 'object' && inner !== null
      ? configEntries(inner, name, `${prefix}${key}.`)
      : [[prefix + key, text(inner, `${name}.${prefix}${key}`)]],
  );
}

const externalData: Parser = (value, name) => {
  if (!Array.isArray(value)) throw wrongType(name, 'an array of { path, data }', value);
  return Array.from(value, (file, i) => [
    text(file?.path, `${name}[${i}].path`),
    checkView(file.data, `${name}[${i}].data`),
  ]);
};

const SESSION_OPTIONS: Record<string, Parser> = {
  enableCpuMemArena: checkBoolean,
  enableMemPattern: checkBoolean,
  enableProfiling: checkBoolean,
  executionMode: oneOf({ sequential: 0, parallel: 1 }),
  executionProviders: parseProviders,
  externalData,
  extra: configEntries,
  freeDimensionOverrides: (value, name) =>
    entriesOf(value, name).map(([key, size]) => [key, checkInteger(size, `${name}.${key}`)]),
  graphOptimizationLevel: oneOf({ disabled: 0, basic: 1, extended: 2, layout: 3, all: 99 }),
  interOpNumThreads: count,
  intraOpNumThreads: count,
  logId: text,
  logSeverityLevel: severity,
  logVerbosityLevel: count,
  optimizedModelFilePath: text,
  profileFilePrefix: text,
};

export const SESSION_OPTION_NAMES = [...Object.keys(SESSION_OPTIONS), 'preferredOutputLocation'];

const RUN_OPTIONS: Record<string, Parser> = {
  extra: configEntries,
  logSeverityLevel: severity,
  logVerbosityLevel: count,
  tag: text,
};

function parse(options: Options, parsers: Record<string, Parser>): Options & { extra: [string, string][] } {
  const parsed: Options = {};
  // Inherited options count, as they do for onnxruntime-node.
  for (const name in options) {
    const value = options[name];
    if (value === undefined || value === null) continue;
    if (Object.hasOwn(parsers, name)) parsed[name] = parsers[name](value, name);
  }
  return { extra: [], ...parsed };
}

/** What `native.startLoad` takes. */
export function parseSessionOptions(model: Model, options: Options): object {
  if (options.epContextDataRead !== undefined)
    throw new TypeError("An attached session cannot honour the option 'epContextDataRead'");
  const { enableProfiling, profileFilePrefix = 'onnxruntime_profile_', ...parsed } = parse(options, SESSION_OPTIONS);
  return {
    externalData: [],
    freeDimensionOverrides: [],
    ...parsed,
    model: typeof model === 'string' ? text(model, 'the path of the model') : checkView(model, 'the model'),
    profileFilePrefix: enableProfiling ? profileFilePrefix : undefined,
  };
}

/** What `native.openRun` takes. */
export function parseRunOptions(options: Options): object {
  const parsed = parse(options, RUN_OPTIONS);
  return { ...parsed, extra: parsed.extra.filter(([key]) => key !== NO_WAIT) };
}
