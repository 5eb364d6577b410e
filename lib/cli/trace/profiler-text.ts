// PyTorch's profiler prints its JSON by hand, and some of what it prints is not JSON. No such value is one that we read.

/** Where the profiler starts an event. */
const EVENT_START = '\n  {';
const MAX_EVENT_LENGTH = 2 ** 16;

/** Each pattern's group is kept, and the value after it becomes null. */
const FAULTS = [
  // A Python function's name, with raw quotes, backslashes, line breaks or control characters.
  /(\n {4}"ph": "X", "cat": "python_function", "name": )"(?:(?!\n {2}\{).){0,4096}?"(?=, "pid": )/gs,
  // Windows paths, with raw backslashes.
  /("(?:Call stack|traceName)": )"[^"\n]*"(?<!\\")/g,
  // A kernel's rates, after a division by zero. Python writes the last two.
  /((?<!\\)": )(?:N\/A|-?nan|-?inf|NaN|-?Infinity)\b/g,
];

export async function* withoutProfilerFaults(texts: AsyncIterable<string>): AsyncIterable<string> {
  let rest = '';
  for await (const chunk of texts) {
    const text = rest + chunk;
    // The last event, or else the last field, may go on in the next chunk.
    const starts = [text.lastIndexOf(EVENT_START), text.lastIndexOf(',')];
    const end = starts.find((at) => at >= 0 && text.length - at < MAX_EVENT_LENGTH) ?? text.length;
    yield mended(text.slice(0, end));
    rest = text.slice(end);
  }
  yield mended(rest);
}

function mended(text: string): string {
  return FAULTS.reduce((result, fault) => result.replace(fault, '$1null'), text);
}
