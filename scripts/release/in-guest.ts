/** `node in-guest.js CHECKS`: runs every check in one boot of the lab. */
import { spawnSync } from 'node:child_process';

export interface Check {
  name: string;
  cwd: string;
  command: string[];
  /** A regular expression that must match a whole line of the check's standard output. */
  prints: string;
}

const TIMEOUT_MS = 120_000;

function passes({ name, cwd, command: [program, ...args], prints }: Check): boolean {
  const { error, status, signal, stdout, stderr } = spawnSync(program, args, {
    cwd,
    encoding: 'utf8',
    timeout: TIMEOUT_MS,
    killSignal: 'SIGKILL',
  });
  const line = status === 0 ? new RegExp(`^${prints}$`, 'm').exec(stdout)?.[0] : undefined;
  if (line !== undefined) {
    console.log(`ok      ${name}: ${line}`);
  } else {
    const ending = error?.message ?? signal ?? `exit status ${status}`;
    console.log(`FAILED  ${name}: expected /${prints}/; ${ending}\n${stdout ?? ''}${stderr ?? ''}`);
  }
  return line !== undefined;
}

const results = (JSON.parse(process.argv[2]) as Check[]).map(passes);
process.exitCode = results.includes(false) ? 1 : 0;
