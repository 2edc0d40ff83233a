/** Runs the self-checks in child processes, where a provider that crashes or hangs ends only one. */
import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import { ignore } from '../../../core/errors';
import { abortable, Deferred, within } from '../../../core/waiting';
import { failureOf } from '../../exit';
import { afterGrace } from '../../peer';
import { formatDuration } from '../../units';
import { skip, type Verdict } from '../finding';
import { SELF_CHECKS } from './checks';
import type { Order } from './child';
import type { Target } from './trial';

export interface Result extends Verdict {
  check: string;
  device: string;
  port: number;
}

export interface Supervision {
  /** On the clock of `performance.now()`, when no more checks begin. */
  lastStart: number;
  /** Milliseconds for each check. */
  timeout: number;
  signal?: AbortSignal;
  onCheck?: (target: Target, name: string) => void;
}

export const OUT_OF_TIME = 'the time ran out';

const PORTS_AT_ONCE = 4;
const EXIT_WAIT_MS = 2000;

class Checker {
  readonly #child: ChildProcess;
  readonly #ended = new Deferred<never>();

  constructor() {
    this.#child = fork(require.resolve('./child'), {
      execArgv: [],
      stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
    });
    let lastWords = '';
    this.#child.stderr?.on('data', (data) => (lastWords = (lastWords + String(data)).slice(-300)));
    this.#child.on('error', this.#ended.reject).on('close', (code, signal) => {
      const how = signal ?? `status ${code}`;
      this.#ended.reject(new Error(`The process ended with ${how}. ${lastWords}`.trim()));
    });
    this.#ended.promise.catch(ignore);
  }

  /** Without an order, it waits until the process is ready. */
  async ask(order: Order | undefined, timeout: number, signal?: AbortSignal): Promise<Verdict> {
    const answer = Promise.race([once(this.#child, 'message'), this.#ended.promise]);
    if (order !== undefined) this.#child.send(order, ignore);
    const inTime = await within(timeout, abortable(answer, signal));
    signal?.throwIfAborted();
    if (!inTime) throw new Error(`It had not finished after ${formatDuration(timeout)}.`);
    return (await answer)[0] as Verdict;
  }

  /** A process that is stuck in a driver does not even die, so the wait for it is limited. */
  async stop(): Promise<void> {
    this.#child.kill('SIGKILL');
    if (await within(EXIT_WAIT_MS, this.#ended.promise)) return;
    this.#child.stderr?.destroy();
    this.#child.channel?.unref();
    this.#child.unref();
  }
}

async function checkPort(target: Target, supervision: Supervision): Promise<Result[]> {
  const { lastStart, timeout, signal, onCheck } = supervision;
  const lateSignal = signal && afterGrace(signal);
  let checker: Checker | undefined;

  const run = async (name: string): Promise<Verdict> => {
    if (performance.now() >= lastStart) return skip(OUT_OF_TIME);
    onCheck?.(target, name);
    try {
      if (checker === undefined) {
        checker = new Checker();
        await checker.ask(undefined, lastStart + timeout - performance.now(), signal);
      }
      return await checker.ask({ name, target }, timeout, lateSignal);
    } catch (error) {
      await checker?.stop();
      checker = undefined;
      return { status: 'fail', message: failureOf(error).message };
    }
  };

  const { device, port } = target;
  const results: Result[] = [];
  for (const check of Object.keys(SELF_CHECKS)) {
    if (!signal?.aborted) results.push({ check, device, port, ...(await run(check)) });
  }
  await checker?.stop();
  return results;
}

export async function runSelfChecks(
  targets: Target[],
  supervision: Supervision,
): Promise<Result[]> {
  const results: Result[][] = [];
  const waiting = targets.entries();
  const work = async (): Promise<void> => {
    for (const [index, target] of waiting) results[index] = await checkPort(target, supervision);
  };
  await Promise.all(Array.from({ length: PORTS_AT_ONCE }, work));
  supervision.signal?.throwIfAborted();
  return results.flat();
}
