import { readText } from '../../core/sysfs';

export type Check =
  | 'libraries'
  | 'modules'
  | 'devices'
  | 'device-node'
  | 'provider'
  | 'memlock'
  | 'fork'
  | 'environment'
  | 'transport'
  | 'cgroup'
  | 'tid-rdma'
  | 'port'
  | 'gids'
  | 'address'
  | 'transfer';

export interface Verdict {
  /** RDMA works in spite of a warning. */
  status: 'ok' | 'warn' | 'fail' | 'skip';
  message: string;
  /** Shell commands, to be run in order. A word in capitals is the user's to fill in. */
  fix?: string[];
  /** What the commands do not cover, such as containers. */
  note?: string;
}

export interface Finding extends Verdict {
  check: Check;
  /** Absent where it concerns the whole machine. */
  device?: string;
}

export const ok = (message: string): Verdict => ({ status: 'ok', message });
export const skip = (message: string): Verdict => ({ status: 'skip', message });

export function warn(message: string, fix: string[], note?: string): Verdict {
  return { status: 'warn', message, fix, note };
}

export function fail(message: string, fix: string[], note?: string): Verdict {
  return { status: 'fail', message, fix, note };
}

export function asRoot(command: string): string {
  return process.geteuid?.() === 0 ? command : `sudo ${command}`;
}

export function writeAsRoot(file: string, text: string): string {
  return `echo '${text}' | ${asRoot(`tee ${file}`)}`;
}

/** The command that installs packages, under this distribution's names for them. */
export function install(packages: { debian: string; fedora: string; suse: string }): string {
  const family = (readText('/etc/os-release') ?? '').match(/^ID(_LIKE)?=.*/gm)?.join() ?? '';
  if (/rhel|fedora/.test(family)) return asRoot(`dnf install ${packages.fedora}`);
  if (/suse/.test(family)) return asRoot(`zypper install ${packages.suse}`);
  return asRoot(`apt-get install --reinstall ${packages.debian}`);
}
