// Follows a generator from step to step, since its body runs only after the function that made it has returned.
import { types } from 'node:util';

type AnyGenerator = Generator | AsyncGenerator;
type Method = 'next' | 'return' | 'throw';

export interface Follower {
  /** Runs one step of the generator's body. */
  run<T>(step: () => T): T;
  yielded(value: unknown): void;
  /** Called once, when the generator has returned or thrown. An async generator waits for what this returns. */
  finished(result: unknown, async: boolean): Promise<unknown> | undefined;
}

const standIns = new WeakSet<object>();

export function isGenerator(value: unknown): value is AnyGenerator {
  return typeof value === 'object' && value !== null && (types.isGeneratorObject(value) || standIns.has(value));
}

/** Returns a stand-in for `generator`. A real generator would miss a `return()` that came before the first `next()`. */
export function follow(generator: AnyGenerator, follower: Follower): AnyGenerator {
  const async = Symbol.asyncIterator in generator;
  let finished = false;
  let running = false;

  const report = ({ done, value }: IteratorResult<unknown>): Promise<unknown> | undefined => {
    if (finished) return undefined;
    if (!done) return void follower.yielded(value);
    finished = true;
    return follower.finished(value, async);
  };
  const thrown: IteratorResult<unknown> = { done: true, value: undefined };

  const stepNow = (step: () => unknown): IteratorResult<unknown> => {
    let outcome: IteratorResult<unknown> = thrown;
    running = true;
    try {
      outcome = follower.run(step) as IteratorResult<unknown>;
      return outcome;
    } finally {
      running = false;
      report(outcome);
    }
  };
  const stepLater = async (step: () => unknown): Promise<IteratorResult<unknown>> => {
    let outcome: IteratorResult<unknown> = thrown;
    try {
      outcome = (await follower.run(step)) as IteratorResult<unknown>;
      return outcome;
    } finally {
      await report(outcome);
    }
  };

  const standIn = Object.create(Object.getPrototypeOf(generator));
  for (const method of ['next', 'return', 'throw'] satisfies Method[]) {
    standIn[method] = (value: unknown): unknown => {
      const step = (): unknown => generator[method](value);
      // A generator refuses a call from its own body, and that error does not finish it.
      if (finished || running) return step();
      return async ? stepLater(step) : stepNow(step);
    };
  }
  standIns.add(standIn);
  return standIn;
}
