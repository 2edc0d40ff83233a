/** Builds the checkout's simulator. `npm run sim -- COMMAND` runs a command on it, offline. */
import { execFileSync } from 'node:child_process';
import { basename, dirname, join } from 'node:path';
import { compileSimulator, isCompiled, LIBRARY } from '../lib/simulator/compile';
import { environmentFor, SEPARATORS } from '../lib/simulator/environment';
import { runCommand } from '../lib/simulator/run';
import { ROOT } from './helper-addon';

export interface SimulatorOptions {
  /** Default: RDMA_SIMULATOR_SEED, or 1. */
  seed?: number;
  /** Names from lib/simulator/profiles.ts, such as `rxe,siw`. Default: RDMA_SIMULATOR_PROFILE. */
  profile?: string;
  /** Builds the simulator under AddressSanitizer and UBSan, and preloads their runtime. */
  sanitize?: boolean;
}

const SANITIZER_FLAGS = [
  '-fsanitize=address,undefined',
  // This check opens a pipe, and reports a fault in a process that is out of descriptors.
  '-fno-sanitize=vptr',
  '-fno-sanitize-recover=all',
  '-g',
  '-O1',
];

/** Builds the library if it is stale, and returns its path. */
export function buildSimulator({ sanitize }: Pick<SimulatorOptions, 'sanitize'> = {}): string {
  const folder = join(ROOT, 'build', sanitize ? 'simulator-sanitized' : 'simulator');
  const strictness = process.env.RDMA_WERROR === '1' ? ['-Werror'] : [];
  const flags = [...strictness, ...(sanitize ? SANITIZER_FLAGS : [])];
  if (!isCompiled(folder)) compileSimulator(folder, { flags });
  return join(folder, LIBRARY);
}

function withSanitizerRuntime(preload = ''): string {
  const paths = preload.split(SEPARATORS);
  if (paths.some((path) => basename(path).startsWith('libasan'))) return preload;
  const runtime = execFileSync('g++', ['-print-file-name=libasan.so'], { encoding: 'utf8' });
  return `${runtime.trim()}:${preload}`;
}

/**
 * Gives the environment in which a process and its children see the simulated devices, and can
 * reach only loopback.
 */
export function simulatorEnvironment(options: SimulatorOptions = {}): NodeJS.ProcessEnv {
  const { seed, profile, sanitize } = options;
  const env = { ...process.env };
  if (sanitize) env.LD_PRELOAD = withSanitizerRuntime(env.LD_PRELOAD);
  const folder = dirname(buildSimulator({ sanitize }));
  const variables = {
    SEED: seed ?? env.RDMA_SIMULATOR_SEED ?? 1,
    PROFILE: profile ?? env.RDMA_SIMULATOR_PROFILE ?? 'default',
    NETWORK: 0,
    MEMLOCK: 1,
  };
  return {
    ...environmentFor(folder, folder, variables, env),
    // Node keeps allocations until exit. Tests count the simulator's objects instead.
    ...(sanitize && { ASAN_OPTIONS: env.ASAN_OPTIONS ?? 'detect_leaks=0' }),
  };
}

async function main(commandLine: string[]): Promise<number> {
  const sanitize = commandLine[0] === '--sanitize';
  const command = commandLine.slice(Number(sanitize));
  if (command.length === 0) {
    console.error('Usage: npm run sim -- [--sanitize] COMMAND [ARGUMENT...]');
    return 2;
  }
  const env = { ...process.env, ...simulatorEnvironment({ sanitize }) };
  return runCommand(command, env, console.error);
}

if (require.main === module) {
  void main(process.argv.slice(2)).then((status) => (process.exitCode = status));
}
