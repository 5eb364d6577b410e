// Writes plain data as a Python pickle, which is what PyTorch's tools open.

const [MARK, APPENDS, SETITEMS] = ['(', 'e', 'u'];

function encode(value: unknown, parts: Buffer[]): void {
  const put = (opcodes: string): number => parts.push(Buffer.from(opcodes, 'latin1'));
  if (typeof value === 'boolean') {
    put(value ? '\x88' : '\x89');
  } else if (typeof value === 'number') {
    const small = value >= 0 && value < 2 ** 31;
    const bytes = Buffer.from(small ? 'J....' : '\x8a\x08........', 'latin1');
    if (small) bytes.writeInt32LE(value, 1);
    else bytes.writeBigInt64LE(BigInt(value), 2);
    parts.push(bytes);
  } else if (typeof value === 'string') {
    const bytes = Buffer.from(`X....${value}`);
    bytes.writeUInt32LE(bytes.length - 5, 1);
    parts.push(bytes);
  } else {
    const list = Array.isArray(value);
    put((list ? ']' : '}') + MARK);
    for (const item of list ? value : Object.entries(value as object).flat()) encode(item, parts);
    put(list ? APPENDS : SETITEMS);
  }
}

/** Takes booleans, integers, strings, arrays and plain objects. */
export function toPickle(value: object): Buffer {
  const parts = [Buffer.from([0x80, 2])];
  encode(value, parts);
  return Buffer.concat([...parts, Buffer.from('.')]);
}
