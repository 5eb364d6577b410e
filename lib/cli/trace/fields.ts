// Takes typed fields out of parsed data, and says which field is wrong and where.

import type { Name } from './builder.js';
import { DataError, type Dict, isDict, type Value } from './data.js';
import { quote } from './error.js';
import { LIMITS } from './limits.js';

export function list(value: Value | undefined, what: string): Value[] {
  if (value === undefined || value === null) return [];
  if (!Array.isArray(value)) throw new DataError(`${what} must be a list`);
  return value;
}

export function dicts(value: Value | undefined, what: string): Dict[] {
  const items = list(value, what);
  if (!items.every(isDict)) throw new DataError(`${what} must be a list of dictionaries`);
  return items;
}

export function whole(value: Value | undefined, field: string, where: string): number {
  const number = isDigits(value) ? Number(value) : value;
  if (typeof number === 'number' && Number.isSafeInteger(number) && number >= 0) return number;
  throw bad(value, field, where, 'a whole number from 0 to 2^53');
}

/** An address or a stream, which may take all 64 bits. */
export function handle(value: Value | undefined, field: string, where: string): Name {
  return isDigits(value) && !Number.isSafeInteger(Number(value)) ? value : whole(value, field, where);
}

function isDigits(value: Value | undefined): value is string {
  return typeof value === 'string' && /^\d{1,20}$/.test(value);
}

export function bad(value: Value | undefined, field: string, where: string, expected: string): DataError {
  if (value === undefined || value === null) return new DataError(`${where}: ${field} is missing`);
  const received = typeof value === 'object' ? 'a list or a dictionary' : quote(String(value));
  return new DataError(`${where}: ${field} must be ${expected}, received ${received}`);
}

export function deviceNumber(value: Value | undefined, field: string, where: string): number {
  const device = whole(value, field, where);
  if (device > LIMITS.device) throw new DataError(`${where}: ${field} must be at most ${LIMITS.device}`);
  return device;
}

/** NaN for anything but a number, or a number written as text. */
export function numberOf(value: Value | undefined): number {
  if (typeof value === 'number') return value;
  return typeof value === 'string' && /^-?\d{1,20}(\.\d{1,20})?$/.test(value) ? Number(value) : Number.NaN;
}
