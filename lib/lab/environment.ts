import { readFileSync } from 'node:fs';

const DEFAULT_PATH = '/usr/local/bin:/usr/bin:/bin';

/**
 * Returns the command's environment as NAME=value entries. Node replaces bytes that are not
 * UTF-8, so an entry that is unchanged since start-up is taken from the kernel's copy.
 */
export function guestEnvironment(
  env: NodeJS.ProcessEnv,
  atStartUp: Buffer = readFileSync('/proc/self/environ'),
): Buffer[] {
  const originals = new Map<string, Buffer>();
  for (const entry of atStartUp.toString('latin1').split('\0')) {
    const bytes = Buffer.from(entry, 'latin1');
    originals.set(bytes.toString(), bytes);
  }
  const folders = (env.PATH || DEFAULT_PATH).split(':');
  const PATH = [
    ...folders,
    ...['/usr/sbin', '/sbin'].filter((sbin) => !folders.includes(sbin)),
  ].join(':');

  return Object.entries({ ...env, PATH, RDMA_LAB: '1' })
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => {
      const entry = `${name}=${value}`;
      if (entry.includes('\0')) throw new TypeError(`env.${name} must not contain NUL`);
      return originals.get(entry) ?? Buffer.from(entry);
    });
}
