// Reads a pickle of protocol 2 to 5 as plain data. The opcodes that import or call anything are refused.

import {
  checkDepth,
  checkItems,
  checkLength,
  DataError,
  type Filter,
  Heap,
  ITEM_BYTES,
  isDict,
  type Value,
} from './data.js';
import { LIMITS } from './limits.js';

// biome-ignore format: a table
enum Op {
  MARK = 0x28, EMPTY_TUPLE = 0x29, STOP = 0x2e, POP = 0x30, POP_MARK = 0x31, BINBYTES = 0x42, SHORT_BINBYTES = 0x43,
  BINFLOAT = 0x47, INT = 0x49, BININT = 0x4a, BININT1 = 0x4b, BININT2 = 0x4d, NONE = 0x4e, BINSTRING = 0x54,
  SHORT_BINSTRING = 0x55, BINUNICODE = 0x58, EMPTY_LIST = 0x5d, APPEND = 0x61, APPENDS = 0x65, BINGET = 0x68,
  LONG_BINGET = 0x6a, BINPUT = 0x71, LONG_BINPUT = 0x72, SETITEM = 0x73, TUPLE = 0x74, SETITEMS = 0x75,
  EMPTY_DICT = 0x7d, PROTO = 0x80, TUPLE1 = 0x85, TUPLE2 = 0x86, TUPLE3 = 0x87, NEWTRUE = 0x88, NEWFALSE = 0x89,
  LONG1 = 0x8a, LONG4 = 0x8b, SHORT_BINUNICODE = 0x8c, BINUNICODE8 = 0x8d, BINBYTES8 = 0x8e, EMPTY_SET = 0x8f,
  ADDITEMS = 0x90, FROZENSET = 0x91, MEMOIZE = 0x94, FRAME = 0x95, BYTEARRAY8 = 0x96,
}

/** GLOBAL, STACK_GLOBAL, REDUCE, BUILD, INST, OBJ, NEWOBJ, NEWOBJ_EX, EXT1, EXT2, EXT4, PERSID and BINPERSID. */
const RUNS_CODE = new Set([0x63, 0x93, 0x52, 0x62, 0x69, 0x6f, 0x81, 0x92, 0x82, 0x83, 0x84, 0x50, 0x51]);

/** By opcode, the bytes of an argument of fixed size. */
const FIXED = widths({
  1: [Op.PROTO, Op.BININT1, Op.BINGET, Op.BINPUT],
  2: [Op.BININT2],
  4: [Op.BININT, Op.LONG_BINGET, Op.LONG_BINPUT],
  8: [Op.BINFLOAT, Op.FRAME],
});

/** By opcode, the bytes of the length that comes before an argument. */
const PREFIX = widths({
  1: [Op.LONG1, Op.SHORT_BINUNICODE, Op.SHORT_BINSTRING, Op.SHORT_BINBYTES],
  4: [Op.LONG4, Op.BINUNICODE, Op.BINSTRING, Op.BINBYTES],
  8: [Op.BINUNICODE8, Op.BINBYTES8, Op.BYTEARRAY8],
});

function widths(opsByWidth: Record<number, Op[]>): Uint8Array {
  const table = new Uint8Array(256);
  for (const [width, ops] of Object.entries(opsByWidth)) for (const op of ops) table[op] = Number(width);
  return table;
}

export function isPickle(head: Buffer): boolean {
  return head[0] === Op.PROTO && head[1] >= 2 && head[1] < 16;
}

export async function parsePickle(chunks: AsyncIterable<Buffer>, filter: Filter): Promise<Value> {
  const machine = new Machine(filter);
  let rest: Buffer = Buffer.alloc(0);
  let total = 0;
  for await (const chunk of chunks) {
    total += chunk.length;
    if (total > LIMITS.pickleBytes)
      throw new DataError(`the pickle is larger than ${LIMITS.pickleBytes / 2 ** 30} GiB`);
    // Reads on past the end, because gzip's checksum comes last.
    if (machine.result === undefined) rest = machine.run(Buffer.concat([rest, chunk]));
  }
  if (machine.result === undefined) throw new DataError('the pickle is truncated');
  return machine.result;
}

class Machine {
  result: Value | undefined;
  readonly #heap: Heap;
  readonly #stack: Value[] = [];
  readonly #marks: number[] = [];
  readonly #memo: Value[] = [];

  constructor(filter: Filter) {
    this.#heap = new Heap(filter);
  }

  /** Runs every whole opcode in `data`, and gives what is left. */
  run(data: Buffer): Buffer {
    let at = 0;
    while (at < data.length && this.result === undefined) {
      const op = data[at];
      const start = at + 1 + PREFIX[op];
      if (start > data.length) break;
      let length = FIXED[op];
      for (let i = start - 1; i > at; i--) length = length * 256 + data[i];
      checkLength(length);
      // Python 2 writes a 64-bit integer as a line of digits.
      if (op === Op.INT) length = data.indexOf(0x0a, start) + 1 - start;
      if (length < 0) checkLength(data.length - start);
      if (length < 0 || start + length > data.length) break;
      at = start + length;
      const value = this.#step(op, data, start, at);
      if (value !== undefined) checkItems(this.#stack.push(value));
    }
    return data.subarray(at);
  }

  /** Gives the value to push, if any. */
  #step(op: Op, data: Buffer, start: number, end: number): Value | undefined {
    switch (op) {
      case Op.BINGET:
      case Op.LONG_BINGET: {
        const value = this.#memo[data.readUIntLE(start, end - start)];
        if (value === undefined) throw corrupt('it refers to a value that it never stored');
        return value;
      }
      case Op.MEMOIZE:
        return void this.#remember(this.#memo.length);
      case Op.BINPUT:
      case Op.LONG_BINPUT:
        return void this.#remember(data.readUIntLE(start, end - start));
      case Op.MARK:
        return void checkDepth(this.#marks.push(this.#stack.length));
      case Op.BININT1:
      case Op.BININT2:
        return data.readUIntLE(start, end - start);
      case Op.BININT:
      case Op.LONG1:
      case Op.LONG4:
        return this.#integer(data, start, end);
      case Op.INT:
        return Number(data.toString('latin1', start, end));
      case Op.BINFLOAT:
        return data.readDoubleBE(start);
      case Op.NONE:
        return null;
      case Op.NEWTRUE:
      case Op.NEWFALSE:
        return op === Op.NEWTRUE;
      case Op.EMPTY_DICT:
        return this.#heap.container({});
      case Op.EMPTY_LIST:
      case Op.EMPTY_TUPLE:
      case Op.EMPTY_SET:
        return this.#heap.container([]);
      case Op.TUPLE1:
      case Op.TUPLE2:
      case Op.TUPLE3:
        return this.#tuple(this.#take(op - Op.TUPLE1 + 1));
      case Op.TUPLE:
      case Op.FROZENSET:
        return this.#tuple(this.#takeToMark());
      case Op.APPEND:
        return void this.#append(this.#take(1));
      case Op.APPENDS:
      case Op.ADDITEMS:
        return void this.#append(this.#takeToMark());
      case Op.SETITEM:
        return void this.#setItems(this.#take(2));
      case Op.SETITEMS:
        return void this.#setItems(this.#takeToMark());
      case Op.POP:
        return void this.#take(1);
      case Op.POP_MARK:
        return void this.#takeToMark();
      case Op.PROTO:
        if (data[start] > 5) throw new DataError(`pickle protocol ${data[start]} is not supported; use 2 to 5`);
        return undefined;
      case Op.FRAME:
        return undefined;
      case Op.STOP:
        if (this.#stack.length !== 1 || this.#marks.length > 0) throw corrupt('it stops in the middle of a value');
        this.result = this.#stack[0];
        return undefined;
      default:
        // Every other opcode with a length holds text or bytes.
        if (PREFIX[op] > 0) return this.#heap.text(data.toString('utf8', start, end));
        if (RUNS_CODE.has(op)) {
          throw new DataError('not a snapshot: the pickle holds Python objects or code, and only plain data is read');
        }
        throw corrupt(`unexpected opcode 0x${Number(op).toString(16)}`);
    }
  }

  #integer(data: Buffer, start: number, end: number): Value {
    const length = end - start;
    if (length <= 6) return length === 0 ? 0 : data.readIntLE(start, length);
    // No address or size is this long, and its digits would be slow to work out.
    if (length > 16) return Number.NaN;
    let bits = 0n;
    for (let i = end - 1; i >= start; i--) bits = (bits << 8n) | BigInt(data[i]);
    const value = BigInt.asIntN(8 * length, bits);
    return Number.isSafeInteger(Number(value)) ? Number(value) : this.#heap.text(String(value));
  }

  #remember(index: number): void {
    // Python numbers the memo's entries in order, from 0 or 1.
    if (index > this.#memo.length + 1) throw corrupt('it stores a value out of order');
    this.#heap.spend(ITEM_BYTES);
    this.#memo[index] = this.#top();
  }

  #tuple(items: Value[]): Value[] {
    this.#heap.spend(items.length * ITEM_BYTES);
    return this.#heap.container(items);
  }

  #append(items: Value[]): void {
    const list = this.#top();
    if (!Array.isArray(list)) throw corrupt('it appends to what is not a list');
    for (const item of items) this.#heap.append(list, item);
  }

  #setItems(items: Value[]): void {
    const dict = this.#top();
    if (!isDict(dict) || items.length % 2 !== 0) throw corrupt('a dictionary is malformed');
    for (let i = 0; i < items.length; i += 2) {
      const dropped = this.#heap.set(dict, items[i], items[i + 1]);
      this.#heap.bytes -= dropped * ITEM_BYTES;
    }
  }

  #top(): Value {
    this.#expect(1);
    return this.#stack[this.#stack.length - 1];
  }

  #take(count: number): Value[] {
    this.#expect(count);
    return this.#stack.splice(-count);
  }

  #takeToMark(): Value[] {
    const mark = this.#marks.pop();
    if (mark === undefined) throw corrupt('it ends a group that it never began');
    return this.#stack.splice(mark);
  }

  #expect(count: number): void {
    if (this.#stack.length - count < (this.#marks.at(-1) ?? 0)) throw corrupt('a value is missing');
  }
}

function corrupt(why: string): DataError {
  return new DataError(`the pickle is corrupt: ${why}`);
}
