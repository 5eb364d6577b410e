// The settings that a program started in this environment would get, and where each comes from.

import { native } from '../../binding/native.js';
import { formatSize } from '../../common/size.js';
import { Allocator } from '../../index.js';
import { VARIABLE_OPTIONS, type VariableOption, variableOf } from '../../pools/options.js';
import { givenEnvironment, RECORD_VARIABLE } from '../environment.js';

export interface Setting {
  name: string;
  /** As the variable would spell it. */
  value: string;
  /** 'default', or the variable's name. */
  source: string;
  /** Why the value is refused. */
  problem: string | null;
}

/** An option's value in the user's environment, or undefined if its variable is unset or invalid. */
export function givenOption(option: 'backend' | 'virtualMemory'): string | boolean | undefined {
  return problemWith(variableOf(option)) ? undefined : parseOne(variableOf(option)).shared[option];
}

/** The default thresholds depend on whether virtual memory is in use. */
export function examineSettings(virtualMemory: boolean): Setting[] {
  const defaults = defaultsOf(virtualMemory);
  const settingOf = (name: string, variable: string, fallback: string): Setting => {
    const value = givenEnvironment[variable]?.trim();
    if (!value) return { name, value: fallback, source: 'default', problem: null };
    return { name, value, source: variable, problem: problemWith(variable) };
  };
  return [
    ...VARIABLE_OPTIONS.map((option) => settingOf(option, variableOf(option), defaults[option])),
    settingOf('record', RECORD_VARIABLE, 'off'),
  ];
}

function parseOne(variable: string): ReturnType<typeof native.readEnvironment> {
  return native.readEnvironment({ [variable]: givenEnvironment[variable] });
}

function problemWith(variable: string): string | null {
  try {
    parseOne(variable);
    return null;
  } catch (error) {
    return (error as Error).message;
  }
}

function defaultsOf(virtualMemory: boolean): Record<VariableOption, string> {
  using allocator = new Allocator({ backend: 'host', virtualMemory });
  const { splitThreshold, recycleThreshold } = allocator.stats();
  const sized = (bytes: number | null): string => (bytes === null ? 'off' : formatSize(bytes));
  return {
    splitThreshold: sized(splitThreshold),
    recycleThreshold: sized(recycleThreshold),
    limit: '100%',
    maxCached: 'off',
    headroom: 'off',
    pinnedLimit: '50%',
    idleTimeout: 'off',
    backend: 'auto',
    virtualMemory: 'auto',
    peers: 'none',
    collect: 'true',
    captureStacks: 'false',
  };
}
