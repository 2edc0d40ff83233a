import { Guest, type Machine } from './guest';
import { findCrash, findWarnings, lastLines } from './kernel-log';
import type { Settings } from './options';
import { OutputRelay } from './output';
import { exitStatusFor } from './signals';

const BOOT_DEADLINE = 180_000;
// Time for the guest to write the working folder back after its command is killed.
const FLUSH_DEADLINE = 5_000;

/** Sees one job through one guest: the host's half of the protocol that job.ts describes. */
export class Supervisor {
  readonly #guest: Guest;
  readonly #job: Buffer;
  readonly #settings: Settings;
  readonly #outputs: OutputRelay[];
  readonly #timers = new Set<NodeJS.Timeout>();
  #phase: 'booting' | 'running' | 'ended' = 'booting';
  #hasJob = false;
  #signalled = false;
  #status?: number;
  #failure?: string;

  constructor(machine: Machine, job: Buffer, settings: Settings) {
    this.#job = job;
    this.#settings = settings;
    this.#guest = new Guest(machine, (...words) => this.#onMessage(words));
    this.#outputs = (['stdout', 'stderr'] as const).map(
      (name) =>
        new OutputRelay(this.#guest.channels[name], settings[name], () => this.#send('SIGPIPE')),
    );
    this.#after(BOOT_DEADLINE, () => {
      if (this.#phase === 'booting') this.#abandon(`did not boot within ${BOOT_DEADLINE / 1000} s`);
    });
  }

  /** Whether the kernel crashed before the guest was given its job. */
  get crashedWhileBooting(): boolean {
    return !this.#hasJob && findCrash(this.#guest.consoleLog) !== undefined;
  }

  signal(signal: NodeJS.Signals): void {
    if (this.#phase !== 'running') {
      this.#status = exitStatusFor(signal);
      this.#guest.kill();
    } else if (this.#signalled) {
      this.#killCommand();
    } else {
      this.#signalled = true;
      this.#send(signal);
      this.#after(this.#settings.gracePeriod, () => this.#killCommand());
    }
  }

  async exitStatus(): Promise<number> {
    const guest = this.#guest;
    await guest.stopped;
    for (const timer of this.#timers) clearTimeout(timer);
    this.#settings.stdin?.unpipe(guest.channels.stdin).off('error', this.#endInput);
    for (const warning of findWarnings(guest.consoleLog)) {
      this.#settings.stderr.write(`lab: the guest kernel warned:\n${warning}\n`);
    }
    await Promise.all(this.#outputs.map((output) => output.close()));

    const crash = findCrash(guest.consoleLog);
    if (crash !== undefined) throw new Error(`The guest kernel crashed:\n${crash}`);
    if (this.#failure !== undefined) throw new Error(this.#failure);
    if (this.#status !== undefined) return this.#status;
    throw new Error(this.#describe('stopped before the command ended'));
  }

  #onMessage([message, ...values]: string[]): void {
    if (message === 'booted') this.#onBooted();
    else if (message === 'started') this.#onStarted();
    else if (message === 'ended') this.#onEnded(values.map(Number));
    else this.#abandon('could not be set up');
  }

  #onBooted(): void {
    this.#hasJob = true;
    this.#guest.channels.job.end(this.#job);
  }

  #onStarted(): void {
    this.#phase = 'running';
    const { stdin, timeout } = this.#settings;
    if (stdin?.readable) stdin.on('error', this.#endInput).pipe(this.#guest.channels.stdin);
    else this.#endInput();
    if (timeout === undefined) return;
    this.#after(timeout, () => {
      if (this.#phase !== 'running') return;
      this.#failure = `The command did not end within ${timeout} ms, and was killed.`;
      this.#killCommand();
    });
  }

  #onEnded([status, ...byteCounts]: number[]): void {
    this.#phase = 'ended';
    this.#status = status;
    const arrivals = this.#outputs.map((output, index) => output.received(byteCounts[index] ?? 0));
    void Promise.all(arrivals).then(() => this.#guest.kill());
  }

  readonly #endInput = (): void => {
    this.#guest.channels.stdin.end();
  };

  #send(signal: NodeJS.Signals): void {
    if (this.#phase === 'running') this.#guest.channels.control.write(`${signal.slice(3)}\n`);
  }

  #killCommand(): void {
    if (this.#phase !== 'running') return;
    this.#status = exitStatusFor('SIGKILL');
    this.#send('SIGKILL');
    this.#after(FLUSH_DEADLINE, () => this.#guest.kill());
  }

  #abandon(problem: string): void {
    // The console is a channel of its own, so the explanation may still be on its way.
    this.#after(200, () => {
      this.#failure = this.#describe(problem);
      this.#guest.kill();
    });
  }

  #describe(problem: string): string {
    const { consoleLog, qemuLog } = this.#guest;
    return [`The guest ${problem}.`, lastLines(consoleLog), qemuLog.trim()]
      .filter(Boolean)
      .join('\n');
  }

  #after(delay: number, action: () => void): void {
    // QEMU holds the process open for as long as a timer matters.
    this.#timers.add(setTimeout(action, delay).unref());
  }
}
