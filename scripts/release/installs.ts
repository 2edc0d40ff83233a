/** Installs the package in empty folders, as its users do. */
import { execFileSync } from 'node:child_process';
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { findProgram } from '../../lib/lab/packages';
import { ROOT } from '../helper-addon';
import { run } from '../setup/step';

/** Returns the tarball, which stays in the checkout to be published. */
export function pack(): string {
  run(['npm', 'pack', '--loglevel=warn'], { cwd: ROOT });
  const manifest = readFileSync(join(ROOT, 'package.json'), 'utf8');
  const { name, version } = JSON.parse(manifest) as { name: string; version: string };
  return join(ROOT, `${name}-${version}.tgz`);
}

function install(folder: string, spec: string, PATH: string): void {
  mkdirSync(folder);
  const allowScripts = { [spec]: true };
  writeFileSync(join(folder, 'package.json'), JSON.stringify({ private: true, allowScripts }));
  run(['npm', 'install', '--no-audit', '--no-fund', spec], {
    cwd: folder,
    env: { ...process.env, PATH },
  });
}

/** Installs the tarball with no compiler, make or Python on PATH. */
export function installTarball(folder: string, tarball: string): void {
  const programs = `${folder}-path`;
  mkdirSync(programs);
  for (const name of ['node', 'npm', 'sh']) symlinkSync(findProgram(name)!, join(programs, name));
  install(folder, `file:${tarball}`, programs);
}

/** Installs the last commit, without the checkout's own tools that `npm run` puts on PATH. */
export function installFromGit(folder: string): void {
  const commit = execFileSync('git', ['rev-parse', 'HEAD'], { cwd: ROOT, encoding: 'utf8' }).trim();
  const folders = (process.env.PATH ?? '').split(':');
  const PATH = folders.filter((each) => !each.endsWith('node_modules/.bin')).join(':');
  install(folder, `git+${pathToFileURL(ROOT).href}#${commit}`, PATH);
}
