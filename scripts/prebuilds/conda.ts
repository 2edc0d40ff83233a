import { createHash } from 'node:crypto';
import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { cacheFolder } from '../../lib/lab/image-cache';
import { findProgram } from '../../lib/lab/packages';
import { announce, run } from '../setup/step';

/** The prefix of an environment with these conda-forge packages, which is made once and kept. */
export function condaEnvironment(packages: string[]): string {
  const key = createHash('sha256').update(packages.join(' ')).digest('hex').slice(0, 12);
  const prefix = join(dirname(cacheFolder()), 'conda', key);
  // An environment holds its own path, so it cannot be made elsewhere and renamed when complete.
  const complete = join(prefix, 'complete.stamp');
  if (existsSync(complete)) return prefix;

  const micromamba = findProgram('micromamba');
  if (micromamba === undefined) {
    throw new Error(
      `micromamba is needed, to install ${packages.join(' ')} from conda-forge, and is not on ` +
        'PATH. See https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html',
    );
  }
  announce(`installing from conda-forge: ${packages.join(' ')}`);
  rmSync(prefix, { recursive: true, force: true });
  const channel = ['--override-channels', '--channel', 'conda-forge'];
  run([micromamba, 'create', '--quiet', '--yes', '--prefix', prefix, ...channel, ...packages]);
  writeFileSync(complete, '');
  return prefix;
}
