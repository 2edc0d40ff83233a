/** The variables with which a process and its descendants see the simulated devices. */
import { randomInt } from 'node:crypto';
import { chmodSync, existsSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { LIBRARY, STAND_INS } from './compile';

/** Keys are the ends of the variables' names, such as SEED for RDMA_SIMULATOR_SEED. */
export type Variables = Record<string, string | number | undefined>;

const PRELOADED = [LIBRARY, ...Object.keys(STAND_INS)];

/** The loader splits LD_PRELOAD at these, and has no way to quote them. */
export const SEPARATORS = /[ :]/;

/** Processes claim ports by locking parts of one file, also after they have changed their user. */
function createClaims(path: string): string {
  if (existsSync(path)) return path;
  writeFileSync(path, '');
  chmodSync(path, 0o666);
  return path;
}

/**
 * @param folder Holds the simulator.
 * @param scratch A folder that is writable, and lasts as long as the processes do.
 * @param env If it is on the simulator already, the new processes share its devices.
 */
export function environmentFor(
  folder: string,
  scratch: string,
  variables: Variables,
  env: NodeJS.ProcessEnv,
): NodeJS.ProcessEnv {
  // The loader would skip the simulator, and the command would dial the addresses for real.
  const libraries = PRELOADED.map((name) => join(folder, name));
  const missing = libraries.find((path) => !existsSync(path));
  if (missing !== undefined) throw new Error(`${missing} is missing. Install node-rdma again.`);
  if (SEPARATORS.test(folder)) {
    throw new Error(`LD_PRELOAD cannot hold ${folder}, which has a space or a colon.`);
  }
  const others = (env.LD_PRELOAD ?? '')
    .split(SEPARATORS)
    .filter((path) => path !== '' && !PRELOADED.includes(basename(path)));
  const given = Object.entries(variables).filter(([, value]) => value !== undefined);
  return {
    ...Object.fromEntries(given.map(([name, value]) => [`RDMA_SIMULATOR_${name}`, String(value)])),
    LD_PRELOAD: [...others, ...libraries].join(':'),
    RDMA_SIMULATOR: libraries[0],
    RDMA_SIMULATOR_FABRIC: env.RDMA_SIMULATOR_FABRIC ?? String(randomInt(2 ** 30)),
    RDMA_SIMULATOR_CLAIMS: env.RDMA_SIMULATOR_CLAIMS ?? createClaims(join(scratch, 'claims')),
    // File operations that libuv gives to io_uring would pass the simulator by.
    UV_USE_IO_URING: '0',
  };
}
