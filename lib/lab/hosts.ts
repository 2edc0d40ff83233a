import { Cable } from './cable';
import { CARDS, type Machine } from './guest';
import type { Settings } from './options';
import { servePower } from './power';
import { Supervisor } from './supervisor';

/** Emulation now and then trips over the code that the kernel patches as it boots. */
const BOOT_ATTEMPTS = 3;

export interface HostPlan {
  machine: Machine;
  /** The script for a boot, of which the first is 1. */
  jobFor(boot: number): Buffer;
}

interface Host extends HostPlan {
  number: number;
  boots: number;
  /** None while it is off. */
  supervisor?: Supervisor;
  /** Resolves once it is off. */
  stopped: Promise<void>;
}

/** Runs the command on one host or two, which start together and stay up until both have ended. */
export class Hosts {
  readonly #hosts: Host[];
  readonly #settings: Settings;
  readonly #report: (progress: string) => void;
  readonly #cables = CARDS.map(() => new Cable());
  #hasStarted = false;
  #isStopping = false;
  #timeout?: NodeJS.Timeout;
  #status?: number;
  #failure?: Error;

  constructor(plans: HostPlan[], settings: Settings, report: (progress: string) => void) {
    this.#settings = settings;
    this.#report = report;
    this.#hosts = plans.map((plan, index) => ({
      ...plan,
      number: index + 1,
      boots: 0,
      stopped: Promise.resolve(),
    }));
    for (const host of this.#hosts) host.stopped = this.#run(host);
  }

  /** The first status that is not 0, or else 0. */
  async exitStatus(): Promise<number> {
    while (this.#supervisors.length > 0) await Promise.all(this.#hosts.map((host) => host.stopped));
    clearTimeout(this.#timeout);
    if (this.#failure !== undefined) throw this.#failure;
    if (this.#status === undefined) throw new Error('Both hosts went off before a command ended.');
    return this.#status;
  }

  signal(signal: NodeJS.Signals): void {
    this.#isStopping = true;
    for (const supervisor of this.#supervisors) supervisor.signal(signal);
  }

  get #supervisors(): Supervisor[] {
    return this.#hosts.flatMap(({ supervisor }) => supervisor ?? []);
  }

  /** Lasts until the host stays off. */
  async #run(host: Host): Promise<void> {
    host.boots++;
    for (let attempt = 1; ; attempt++) {
      const supervisor = this.#boot(host);
      try {
        const outcome = await supervisor.outcome();
        if (outcome === 'reboot' && !this.#isStopping) return await this.#run(host);
        if (typeof outcome === 'number') this.#onEnded(host, outcome);
        else this.#report(`host ${host.number} is off`);
      } catch (error) {
        if (supervisor.crashedWhileBooting && attempt < BOOT_ATTEMPTS && !this.#isStopping) {
          this.#report('the guest crashed while booting; trying again');
          continue;
        }
        this.#failure ??= error as Error;
        this.#stopOthers(host, 'failed');
      }
      host.supervisor = undefined;
      return this.#advance();
    }
  }

  #boot(host: Host): Supervisor {
    const { stdout, stderr, gracePeriod } = this.#settings;
    const stdin = host.number === 1 && host.boots === 1 ? this.#settings.stdin : null;
    const job = host.jobFor(host.boots);
    const supervisor = new Supervisor(host.machine, job, { stdin, stdout, stderr, gracePeriod });
    supervisor.on('ready', () => {
      if (host.machine.host !== undefined) this.#connect(host, supervisor);
      this.#advance();
    });
    supervisor.on('started', () => this.#startTimeout());
    supervisor.on('ended', (status) => {
      this.#onEnded(host, status);
      this.#advance();
    });
    return (host.supervisor = supervisor);
  }

  #connect(host: Host, { channels }: Supervisor): void {
    CARDS.forEach((card, index) => this.#cables[index].plug(host.number - 1, channels[card]));
    servePower(channels.power, async (number, on) => {
      const target = this.#hosts[number - 1];
      if (!on) target.supervisor?.cutPower();
      if (!on || target.supervisor?.isLosingPower) await target.stopped;
      if (on && !target.supervisor && !this.#isStopping) target.stopped = this.#run(target);
    });
  }

  #advance(): void {
    const supervisors = this.#supervisors;
    this.#hasStarted ||= supervisors.every(({ phase }) => phase === 'ready');
    if (this.#hasStarted) for (const supervisor of supervisors) supervisor.start();
    if (supervisors.every(({ phase }) => phase === 'ended')) {
      for (const supervisor of supervisors) supervisor.shutDown();
    }
  }

  #startTimeout(): void {
    const { timeout } = this.#settings;
    if (timeout === undefined) return;
    this.#timeout ??= setTimeout(() => {
      const late = this.#supervisors.filter(({ phase }) => phase !== 'ended');
      if (late.length === 0) return;
      this.#isStopping = true;
      this.#failure ??= new Error(`The command did not end within ${timeout} ms, and was killed.`);
      for (const supervisor of late) supervisor.killCommand();
    }, timeout);
  }

  #onEnded(host: Host, status: number): void {
    this.#status ||= status;
    if (status !== 0) this.#stopOthers(host, `ended with status ${status}`);
  }

  /** Otherwise they might wait for this host for ever. */
  #stopOthers(host: Host, what: string): void {
    if (this.#isStopping) return;
    this.#isStopping = true;
    for (const { number, supervisor } of this.#hosts) {
      if (number === host.number || !supervisor || supervisor.phase === 'ended') continue;
      this.#report(`host ${host.number} ${what}; stopping host ${number}`);
      supervisor.signal('SIGTERM');
    }
  }
}
