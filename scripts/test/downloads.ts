/** Binaries from npm that only some stages need, and so are not among the package's dependencies. */
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { cacheFolder } from '../../lib/lab/image-cache';
import { announce, run } from '../setup/step';

/** The release of Node that the tests use for each major version. docs/support.md names these. */
export const NODE_RELEASES = { 20: '20.20.2', 22: '22.24.0', 24: '24.24.0', 26: '26.15.1' };

/**
 * Gives the folder of a package, which is downloaded once and kept. The package may be for another
 * processor.
 */
export function npmPackage(name: string, version: string): string {
  const cache = join(dirname(cacheFolder()), 'npm');
  const spec = `${name}@${version}`;
  const folder = join(cache, spec.replace('/', '+'));
  if (existsSync(folder)) return folder;

  announce(`downloading ${spec}`);
  mkdirSync(cache, { recursive: true });
  const cwd = mkdtempSync(`${folder}.partial-`);
  try {
    const archive = execFileSync('npm', ['pack', '--loglevel=error', spec], { cwd });
    run(['tar', '-xf', String(archive).trim()], { cwd });
    renameSync(join(cwd, 'package'), folder);
  } finally {
    rmSync(cwd, { recursive: true });
  }
  return folder;
}

export function nodeBinary(version: string, arch: 'x64' | 'arm64' = 'x64'): string {
  return join(npmPackage(`node-linux-${arch}`, version), 'bin/node');
}
