/** What makes a process unsafe although every transfer works. */
import { native } from '../../core/native';
import { rdmaCoreRelease } from '../../drivers/rdma-core';
import { ok, type Verdict, warn } from './finding';

/** From this release on, libibverbs ignores the variables where the kernel does not need them. */
const IGNORES_FORK_SAFE_FROM = 51;

export function checkFork(copiesOnFork = native().copiesOnFork()): Verdict {
  if (copiesOnFork) return ok('the kernel copies pinned pages, so child processes are safe');
  return warn(
    'The kernel does not say that a fork copies pinned pages. Starting a child process can part ' +
      "pd.register()'s memory, and a NIC's queues, from the device.",
    [],
    'Use a newer kernel, or start child processes before opening a device. ' +
      'RDMAV_FORK_SAFE is no cure.',
  );
}

export function checkEnvironment(
  env = process.env,
  copiesOnFork = native().copiesOnFork(),
  [major] = rdmaCoreRelease() ?? [0, 0],
): Verdict {
  const obeysForkSafe = !copiesOnFork || major < IGNORES_FORK_SAFE_FROM;
  const harms = ['RDMAV_FORK_SAFE', 'IBV_FORK_SAFE']
    .filter((name) => obeysForkSafe && env[name] !== undefined && env[name] !== '0')
    .map((name) => [name, 'hides registered pages from child processes, which can crash them']);
  if (env.MLX5_SINGLE_THREADED === '1') {
    harms.push([
      'MLX5_SINGLE_THREADED',
      'makes mlx5 abort the process, since the addon has threads',
    ]);
  }
  if (harms.length === 0) return ok('no harmful variable is set');
  return warn(harms.map(([name, harm]) => `${name} ${harm}.`).join(' '), [
    `unset ${harms.map(([name]) => name).join(' ')}`,
  ]);
}
