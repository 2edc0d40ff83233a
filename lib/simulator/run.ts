/** Runs a command on the simulated devices. */
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { withTemporaryFolder } from '../lab/host';
import { exitStatusFor, interceptSignals } from '../lab/signals';
import { environmentFor, SEPARATORS, type Variables } from './environment';
import { locateSimulator } from './locate';

type Report = (line: string) => void;

/** Gives the command's exit status as a shell would, and passes this process's signals on to it. */
export async function runCommand(
  [program, ...args]: string[],
  env: NodeJS.ProcessEnv,
  report: Report,
): Promise<number> {
  const child = spawn(program, args, { env, stdio: 'inherit' });
  const releaseSignals = interceptSignals((signal) => child.kill(signal));
  try {
    const [status, signal] = (await once(child, 'exit')) as [number | null, NodeJS.Signals];
    return status ?? exitStatusFor(signal);
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    report(`Cannot run ${program}: ${code === 'ENOENT' ? 'it was not found' : code}.`);
    return code === 'ENOENT' ? 127 : 126;
  } finally {
    releaseSignals();
  }
}

/** The loader only warns of a library that it cannot preload, and runs the program unconfined. */
function checkPreloading(env: NodeJS.ProcessEnv): void {
  const probe = "process.exitCode = fs.existsSync('/sys/class/infiniband/sim_roce0') ? 0 : 1";
  const { status, stderr, error } = spawnSync(process.execPath, ['-e', probe], {
    env: { ...env, NODE_OPTIONS: '' },
    encoding: 'utf8',
  });
  if (status === 0) return;
  throw new Error(`The simulator does not load. ${error?.message ?? stderr.trim().split('\n')[0]}`);
}

export function runInSimulator(
  command: string[],
  variables: Variables,
  env: NodeJS.ProcessEnv,
  report: Report,
): Promise<number> {
  const installed = locateSimulator(report);
  return withTemporaryFolder(resolve(tmpdir(), 'node-rdma-sim-'), (scratch) => {
    chmodSync(scratch, 0o755); // The command may change its user.
    const folder = SEPARATORS.test(installed) ? join(scratch, 'simulator') : installed;
    if (folder !== installed) symlinkSync(installed, folder);
    const simulated = { ...env, ...environmentFor(folder, scratch, variables, env) };
    checkPreloading(simulated);
    return runCommand(command, simulated, report);
  });
}
