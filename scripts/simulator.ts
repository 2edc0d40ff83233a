/** Builds the simulated devices. `npm run sim -- COMMAND` runs a command on them. */
import { execFileSync, spawnSync } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { chmodSync, readdirSync, renameSync, statSync, writeFileSync } from 'node:fs';
import { constants } from 'node:os';
import { basename, join } from 'node:path';
import { helperAddonFlags, ROOT } from './helper-addon';

export interface SimulatorOptions {
  /** Default: RDMA_SIMULATOR_SEED, or 1. */
  seed?: number;
  /** Names from test/simulator/profiles.cc, such as `rxe,siw`. Default: RDMA_SIMULATOR_PROFILE. */
  profile?: string;
  /** Builds the simulator under AddressSanitizer and UBSan, and preloads their runtime. */
  sanitize?: boolean;
}

const SOURCES = join(ROOT, 'test/simulator');

const FLAGS = [
  '-std=gnu++17',
  '-pthread',
  '-fvisibility=hidden',
  // Fortified headers define some of the functions that the simulator replaces.
  '-U_FORTIFY_SOURCE',
  // Programs other than Node load it too, and have no N-API to bind.
  '-Wl,-z,lazy',
  `-Wl,--version-script=${SOURCES}/exports.map`,
];
const SANITIZER_FLAGS = [
  '-fsanitize=address,undefined',
  // This check opens a pipe, and reports a fault in a process that is out of descriptors.
  '-fno-sanitize=vptr',
  '-fno-sanitize-recover=all',
  '-g',
  '-O1',
];

const modified = (path: string): number => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

/** Builds the library if it is stale, and returns its path. */
export function buildSimulator({ sanitize }: Pick<SimulatorOptions, 'sanitize'> = {}): string {
  const library = join(ROOT, 'build', sanitize ? 'simulator-sanitized.node' : 'simulator.node');
  const files = readdirSync(SOURCES)
    .filter((name) => /\.(cc|h|map)$/.test(name))
    .map((name) => join(SOURCES, name));
  if (files.every((file) => modified(file) < modified(library))) return library;

  // As one unit, the standard headers are compiled once.
  const sources = files.filter((file) => file.endsWith('.cc'));
  const input = sources.map((file) => `#include "${file}"\n`).join('');
  const flags = [...helperAddonFlags(), ...FLAGS, ...(sanitize ? SANITIZER_FLAGS : [])];
  // Other processes may be building or loading it.
  const unfinished = `${library}.${process.pid}`;
  execFileSync('g++', [...flags, '-x', 'c++', '-', '-ldl', '-o', unfinished], {
    input,
    stdio: ['pipe', 'inherit', 'inherit'],
  });
  // Processes claim ports by locking parts of this file, also after they have changed their user.
  writeFileSync(`${library}.lock`, '');
  chmodSync(`${library}.lock`, 0o666);
  renameSync(unfinished, library);
  return library;
}

/** The variables with which a process and its children see the simulated devices. */
export function simulatorEnvironment(options: SimulatorOptions = {}): NodeJS.ProcessEnv {
  const { seed, profile, sanitize } = options;
  const { env } = process;
  const library = buildSimulator({ sanitize });
  const preloaded = (env.LD_PRELOAD ?? '')
    .split(/[ :]/)
    .filter((path) => path !== '' && path !== env.RDMA_SIMULATOR);
  if (sanitize && !preloaded.some((path) => basename(path).startsWith('libasan'))) {
    const runtime = execFileSync('g++', ['-print-file-name=libasan.so'], { encoding: 'utf8' });
    preloaded.unshift(runtime.trim());
  }
  return {
    LD_PRELOAD: [...preloaded, library].join(':'),
    RDMA_SIMULATOR: library,
    RDMA_SIMULATOR_FABRIC: env.RDMA_SIMULATOR_FABRIC ?? String(randomInt(2 ** 30)),
    RDMA_SIMULATOR_SEED: String(seed ?? env.RDMA_SIMULATOR_SEED ?? 1),
    RDMA_SIMULATOR_PROFILE: profile ?? env.RDMA_SIMULATOR_PROFILE ?? 'default',
    // File operations that libuv gives to io_uring would pass the simulator by.
    UV_USE_IO_URING: '0',
    // Node keeps allocations until exit. Tests count the simulator's objects instead.
    ...(sanitize && { ASAN_OPTIONS: env.ASAN_OPTIONS ?? 'detect_leaks=0' }),
  };
}

function main(commandLine: string[]): number {
  const sanitize = commandLine[0] === '--sanitize';
  const [program, ...args] = commandLine.slice(Number(sanitize));
  if (program === undefined) {
    console.error('Usage: npm run sim -- [--sanitize] COMMAND [ARGUMENT...]');
    return 2;
  }
  const env = { ...process.env, ...simulatorEnvironment({ sanitize }) };
  const { status, signal, error } = spawnSync(program, args, { env, stdio: 'inherit' });
  if (error !== undefined) console.error(`Cannot run ${program}: ${error.message}`);
  return status ?? (signal === null ? 127 : 128 + constants.signals[signal]);
}

if (require.main === module) process.exitCode = main(process.argv.slice(2));
