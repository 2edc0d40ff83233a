import { EventEmitter } from 'node:events';
import { Guest, type Machine } from './guest';
import { findCrash, findPowerOff, findWarnings, lastLines } from './kernel-log';
import type { Settings } from './options';
import { OutputRelay } from './output';
import { exitStatusFor } from './signals';

const BOOT_DEADLINE = 180_000;
// Time for the guest to write the working folder back after its command is killed.
const FLUSH_DEADLINE = 5_000;

type Phase = 'booting' | 'ready' | 'starting' | 'running' | 'ended';
type JobSettings = Pick<Settings, 'stdin' | 'stdout' | 'stderr' | 'gracePeriod'>;

/** Sees one job through one guest: the host's half of the protocol that job.ts describes. */
export class Supervisor extends EventEmitter<{ ready: []; started: []; ended: [status: number] }> {
  readonly #guest: Guest;
  readonly #host: number | undefined;
  readonly #job: Buffer;
  readonly #settings: JobSettings;
  readonly #outputs: OutputRelay[];
  readonly #timers = new Set<NodeJS.Timeout>();
  #phase: Phase = 'booting';
  #hasJob = false;
  #signalled = false;
  #isLosingPower = false;
  #outputArrived?: Promise<unknown>;
  #status?: number;
  #failure?: string;

  constructor(machine: Machine, job: Buffer, settings: JobSettings) {
    super();
    this.#host = machine.host;
    this.#job = job;
    this.#settings = settings;
    this.#guest = new Guest(machine, (...words) => this.#onMessage(words));
    const label = machine.host === undefined ? undefined : `[host ${machine.host}] `;
    const onBroken = (): void => this.#send('SIGPIPE');
    this.#outputs = (['stdout', 'stderr'] as const).map(
      (name) => new OutputRelay(this.channels[name], settings[name], onBroken, label),
    );
    this.#after(BOOT_DEADLINE, () => {
      if (this.#phase === 'booting') this.#abandon(`did not boot within ${BOOT_DEADLINE / 1000} s`);
    });
  }

  get phase(): Phase {
    return this.#phase;
  }

  get channels(): Guest['channels'] {
    return this.#guest.channels;
  }

  get isLosingPower(): boolean {
    return this.#isLosingPower;
  }

  /** Whether the kernel crashed before the guest was given its job. */
  get crashedWhileBooting(): boolean {
    return !this.#hasJob && findCrash(this.#guest.consoleLog) !== undefined;
  }

  /** Starts the command, if the guest is waiting to. */
  start(): void {
    if (this.#phase !== 'ready') return;
    this.#phase = 'starting';
    this.channels.control.write('start\n');
  }

  signal(signal: NodeJS.Signals): void {
    if (this.#phase !== 'running') {
      this.#status = exitStatusFor(signal);
      this.#guest.kill();
    } else if (this.#signalled) {
      this.killCommand();
    } else {
      this.#signalled = true;
      this.#send(signal);
      this.#after(this.#settings.gracePeriod, () => this.killCommand());
    }
  }

  killCommand(): void {
    if (this.#phase === 'ended') return;
    this.#status = exitStatusFor('SIGKILL');
    this.#send('SIGKILL');
    this.#after(this.#phase === 'running' ? FLUSH_DEADLINE : 0, () => this.#guest.kill());
  }

  /** Stops a guest whose command has ended, once its output is out. */
  shutDown(): void {
    void this.#outputArrived?.then(() => this.#guest.kill());
  }

  cutPower(): void {
    this.#isLosingPower = true;
    if (this.#phase === 'ended') this.shutDown();
    else this.#guest.kill();
  }

  /** The command's exit status. One of two hosts may instead be switched off or rebooted. */
  async outcome(): Promise<number | 'off' | 'reboot'> {
    const guest = this.#guest;
    await guest.stopped;
    for (const timer of this.#timers) clearTimeout(timer);
    this.#settings.stdin?.unpipe(guest.channels.stdin).off('error', this.#endInput);
    const kernel = this.#host === undefined ? 'guest kernel' : `kernel of host ${this.#host}`;
    for (const warning of findWarnings(guest.consoleLog)) {
      this.#settings.stderr.write(`lab: the ${kernel} warned:\n${warning}\n`);
    }
    await Promise.all(this.#outputs.map((output) => output.close()));

    const crash = findCrash(guest.consoleLog);
    if (crash !== undefined) throw new Error(`The ${kernel} crashed:\n${crash}`);
    if (this.#failure !== undefined) throw new Error(this.#failure);
    const powerOff = this.#isLosingPower ? 'off' : findPowerOff(guest.consoleLog);
    const outcome = this.#status ?? (this.#host === undefined ? undefined : powerOff);
    if (outcome === undefined) throw new Error(this.#describe('stopped before the command ended'));
    return outcome;
  }

  #onMessage([message, ...values]: string[]): void {
    if (message === 'booted') this.#onBooted();
    else if (message === 'ready') this.#onReady();
    else if (message === 'started') this.#onStarted();
    else if (message === 'ended') this.#onEnded(values.map(Number));
    else this.#abandon('could not be set up');
  }

  #onBooted(): void {
    this.#hasJob = true;
    this.channels.job.end(this.#job);
  }

  #onReady(): void {
    this.#phase = 'ready';
    this.emit('ready');
  }

  #onStarted(): void {
    this.#phase = 'running';
    const { stdin } = this.#settings;
    if (stdin?.readable) stdin.on('error', this.#endInput).pipe(this.channels.stdin);
    else this.#endInput();
    this.emit('started');
  }

  #onEnded([status, ...byteCounts]: number[]): void {
    this.#phase = 'ended';
    this.#status = status;
    const arrivals = this.#outputs.map((output, index) => output.received(byteCounts[index] ?? 0));
    this.#outputArrived = Promise.all(arrivals);
    this.emit('ended', status);
  }

  readonly #endInput = (): void => {
    this.channels.stdin.end();
  };

  #send(signal: NodeJS.Signals): void {
    if (this.#phase === 'running') this.channels.control.write(`${signal.slice(3)}\n`);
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
    const guest = this.#host === undefined ? 'The guest' : `Host ${this.#host}`;
    return [`${guest} ${problem}.`, lastLines(consoleLog), qemuLog.trim()]
      .filter(Boolean)
      .join('\n');
  }

  #after(delay: number, action: () => void): void {
    // QEMU holds the process open for as long as a timer matters.
    this.#timers.add(setTimeout(action, delay).unref());
  }
}
