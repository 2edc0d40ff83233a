import { type ChildProcess, spawn, type SpawnOptions } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp } from 'node:fs/promises';
import { findProgram, isInstalled, type SystemPackage } from './packages';

export function requirePackages(packages: SystemPackage[]): void {
  const missing = packages.filter((entry) => !isInstalled(entry)).map((entry) => entry.debian);
  if (missing.includes('apt')) {
    throw new Error("The lab builds its image from Debian's packages, so it needs a Debian host.");
  }
  if (missing.length > 0) {
    // A fresh container has no package lists, and its root has no sudo.
    const apt = process.getuid?.() === 0 ? 'apt-get' : 'sudo apt-get';
    throw new Error(
      'The lab needs Debian packages that are missing. Run:\n' +
        `  ${apt} update && ${apt} install --no-install-recommends ${missing.join(' ')}`,
    );
  }
}

export function programPath(name: string): string {
  return findProgram(name) ?? name;
}

/** Starts a program that the terminal's Ctrl-C does not reach, and that dies with this process. */
export function spawnDependent(
  program: string,
  args: string[],
  options: SpawnOptions,
): ChildProcess {
  return spawn(programPath('setpriv'), ['--pdeathsig', 'KILL', programPath(program), ...args], {
    ...options,
    detached: true,
  });
}

/** Runs a program to its end and returns its standard output. */
export async function runProgram(
  program: string,
  args: string[],
  { cwd, signal }: { cwd: string; signal: AbortSignal },
): Promise<string> {
  signal.throwIfAborted();
  const child = spawnDependent(program, args, {
    cwd,
    env: { ...process.env, LC_ALL: 'C' },
    stdio: ['ignore', 'pipe', 'pipe'],
  });
  const killGroup = (): void => {
    if (child.pid && child.exitCode === null && child.signalCode === null) {
      process.kill(-child.pid, 'SIGKILL');
    }
  };
  let output = '';
  let errors = '';
  child.stdout?.setEncoding('utf8').on('data', (text: string) => (output += text));
  child.stderr?.setEncoding('utf8').on('data', (text: string) => (errors += text));
  signal.addEventListener('abort', killGroup);
  await once(child, 'close').finally(() => signal.removeEventListener('abort', killGroup));
  signal.throwIfAborted();
  if (child.exitCode !== 0) {
    throw new Error(`\`${[program, ...args].join(' ')}\` failed:\n${errors.trim()}`);
  }
  return output;
}

/** Lends a new folder. A second process removes it, so that it goes even if this one is killed. */
export async function withTemporaryFolder<T>(
  prefix: string,
  use: (folder: string) => Promise<T>,
): Promise<T> {
  const folder = await mkdtemp(prefix);
  const removeAtEndOfInput = 'read -r _; rm -rf "$0" || { sleep 5; rm -rf "$0"; }';
  const remover = spawn('/bin/sh', ['-c', removeAtEndOfInput, folder], {
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  const removed = once(remover, 'close');
  try {
    return await use(folder);
  } finally {
    remover.stdin.end();
    await removed;
  }
}
