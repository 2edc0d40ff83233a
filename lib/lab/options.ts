import { realpathSync, statSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import type { Readable, Writable } from 'node:stream';
import { inspect } from 'node:util';
import { options as knownOptions } from '../core/arguments';
import type { Fabric } from './fabric';
import type { Impairment } from './wire';

export const KERNELS = ['6.12', '6.1', 'latest', 'arm64'] as const;
export const ACCELERATORS = ['auto', 'kvm', 'tcg'] as const;
export const FABRICS = ['infiniband', 'omnipath'] as const satisfies Fabric[];
export const LONGEST_DELAY = 60_000;
const LONGEST_TIMER = 2 ** 31 - 1;

export type KernelSeries = (typeof KERNELS)[number];
export type Accelerator = 'kvm' | 'tcg';

export interface LabOptions {
  /** With 2, the command runs in each of two guests, which are joined only to each other. Default: 1. */
  hosts?: 1 | 2;
  /**
   * The guest's Linux. '6.12' has rxe and siw, and the others have only rxe. 'latest' is the newest
   * in Debian's backports, and 'arm64' is that kernel on an emulated arm64 processor with 16 KiB
   * pages. A pair gives each of two hosts its own.
   * Default: RDMA_LAB_KERNEL, or '6.12'.
   */
  kernel?: KernelSeries | [KernelSeries, KernelSeries];
  /** Adds a device of this kind. It needs one host and the kernel '6.12'. Default: RDMA_LAB_FABRIC, or none. */
  fabric?: Fabric;
  /** 'tcg' is emulation. Default: RDMA_LAB_ACCELERATOR, or 'auto'. */
  accelerator?: Accelerator | 'auto';
  /** For each guest. Default: its share of this machine's, up to 4. */
  cpus?: number;
  /** In MiB, for each guest. Default: 4096. */
  memory?: number;
  /** The percentage of packets that the devices' links drop, in each direction. Default: none. */
  loss?: number;
  /** Milliseconds for which the links hold each packet, in each direction. Default: none. */
  delay?: number;
  /** Milliseconds that the command may run, not counting the boot. Default: no limit. */
  timeout?: number;
  /** Milliseconds that the command has to end after a signal. Default: 10,000. */
  gracePeriod?: number;
  /** The command's whole environment. Default: this process's. */
  env?: NodeJS.ProcessEnv;
  /** The working folder, shared read-write. Default: this process's. */
  cwd?: string;
  /** Default: this process's; null gives the command an empty input, as host 2 always has. */
  stdin?: Readable | null;
  /** Default: this process's. It is not ended. */
  stdout?: Writable;
  /** Also receives the lab's progress and the kernel's warnings. It is not ended. */
  stderr?: Writable;
}

export type Settings = Required<
  Omit<LabOptions, 'hosts' | 'kernel' | 'timeout' | 'loss' | 'delay' | 'fabric'>
> & {
  /** One for each host. */
  kernels: KernelSeries[];
  fabric: Fabric | undefined;
  timeout: number | undefined;
  impairment: Impairment | undefined;
};

export function checkCommand(command: string[]): void {
  const isArgument = (word: unknown): boolean => typeof word === 'string' && !word.includes('\0');
  if (!Array.isArray(command) || !command[0] || !command.every(isArgument)) {
    throw new TypeError(
      `command must be a program and its arguments, as strings without NUL; got ${inspect(command)}`,
    );
  }
}

export function resolveOptions(options: LabOptions): Settings {
  knownOptions('options', options, [
    ...(['hosts', 'kernel', 'fabric', 'accelerator', 'cpus', 'memory', 'loss', 'delay'] as const),
    ...(['timeout', 'gracePeriod', 'env', 'cwd', 'stdin', 'stdout', 'stderr'] as const),
  ]);
  const { RDMA_LAB_ACCELERATOR } = process.env;
  const { timeout } = options;
  const kernels = kernelsOf(options);
  const cpuShare = Math.max(1, Math.floor(availableParallelism() / kernels.length));
  return {
    kernels,
    fabric: fabricOf(options, kernels),
    accelerator: oneOf(
      'accelerator',
      options.accelerator ?? (RDMA_LAB_ACCELERATOR || 'auto'),
      ACCELERATORS,
    ),
    cpus: integer('cpus', options.cpus ?? Math.min(cpuShare, 4), 1, 255),
    memory: integer('memory (MiB)', options.memory ?? 4096, 256, 2 ** 20),
    impairment: impairmentOf(options),
    timeout: timeout === undefined ? undefined : integer('timeout', timeout, 1, LONGEST_TIMER),
    gracePeriod: integer('gracePeriod', options.gracePeriod ?? 10_000, 0, LONGEST_TIMER),
    env: options.env ?? process.env,
    cwd: realFolder(options.cwd ?? process.cwd()),
    stdin: options.stdin === undefined ? process.stdin : options.stdin,
    stdout: options.stdout ?? process.stdout,
    stderr: options.stderr ?? process.stderr,
  };
}

function kernelsOf(options: LabOptions): KernelSeries[] {
  const hosts = integer('hosts', options.hosts ?? 1, 1, 2);
  const given = [options.kernel ?? (process.env.RDMA_LAB_KERNEL || '6.12').split(',')].flat();
  const kernels: unknown[] = given.length === 1 ? Array(hosts).fill(given[0]) : given;
  if (kernels.length !== hosts) {
    throw new RangeError(`kernel names ${kernels.length} kernels, but hosts is ${hosts}`);
  }
  return kernels.map((each) => oneOf('kernel', each, KERNELS));
}

function fabricOf(options: LabOptions, kernels: KernelSeries[]): Fabric | undefined {
  const given = options.fabric ?? (process.env.RDMA_LAB_FABRIC || undefined);
  if (given === undefined) return undefined;
  const fabric = oneOf('fabric', given, FABRICS);
  if (kernels.length > 1) throw new RangeError('A fabric lies within one guest, but hosts is 2');
  if (kernels[0] !== '6.12') throw new RangeError(`A fabric needs Linux 6.12; got ${kernels[0]}`);
  return fabric;
}

function impairmentOf({ loss, delay }: LabOptions): Impairment | undefined {
  if (loss === undefined && delay === undefined) return undefined;
  return {
    loss: upTo('loss (percent)', loss ?? 0, 100),
    delay: upTo('delay (ms)', delay ?? 0, LONGEST_DELAY),
  };
}

function upTo(name: string, value: number, max: number): number {
  if (!Number.isFinite(value) || value < 0 || value > max) {
    throw new RangeError(`${name} must be a number from 0 to ${max}; got ${inspect(value)}`);
  }
  return value;
}

function oneOf<T extends string>(name: string, value: unknown, choices: readonly T[]): T {
  const choice = choices.find((candidate) => candidate === value);
  if (choice === undefined) {
    throw new RangeError(`${name} must be one of '${choices.join("', '")}'; got ${inspect(value)}`);
  }
  return choice;
}

function integer(name: string, value: number, min: number, max: number): number {
  if (!Number.isInteger(value) || value < min || value > max) {
    throw new RangeError(`${name} must be an integer from ${min} to ${max}; got ${inspect(value)}`);
  }
  return value;
}

function realFolder(folder: string): string {
  if (!statSync(folder, { throwIfNoEntry: false })?.isDirectory()) {
    throw new RangeError(`cwd must be a folder; got ${inspect(folder)}`);
  }
  return realpathSync(folder);
}
