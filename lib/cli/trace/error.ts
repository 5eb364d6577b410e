/** A file that can't be read as a trace. The message is one line, and starts with the file and line. */
export class TraceError extends Error {
  override readonly name = 'TraceError';
  readonly code = 'ERR_BAD_TRACE';

  constructor(file: string, line: number | null, problem: string) {
    super(located(file, line, problem));
  }
}

export function located(file: string, line: number | null, text: string): string {
  return line === null ? `${file}: ${text}` : `${file}:${line}: ${text}`;
}

/** Text from a file, made short and safe to print on a terminal. */
export function quote(text: string): string {
  const short = text.length > 40 ? `${text.slice(0, 40)}...` : text;
  return `"${short.replace(/\p{C}/gu, '?')}"`;
}
