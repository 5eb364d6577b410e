/** The message of the original error. After a fatal one, `using` fails to clean up too, and wraps both in a third. */
export function messageOf(error: unknown): string {
  const { suppressed, message } = error as Error & { suppressed?: unknown };
  return suppressed ? messageOf(suppressed) : message;
}
