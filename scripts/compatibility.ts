/**
 * `npm run test:compatibility [-- [--here] [-t PATTERN] [FILE...]]`: type-checks each release's
 * examples against the present declarations, and runs its device and interop tests on the present
 * build. They run in the lab, or with --here in this environment. FILE and -t are jest's filters.
 */
import { execFileSync, spawnSync } from 'node:child_process';
import { cpSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { runInLab } from '../lib/lab';
import { exitWith } from './devices';
import { buildHelperAddon, ROOT } from './helper-addon';
import { type Release, RELEASES } from './releases';

const GUEST_TIMEOUT_MS = 45 * 60_000;
const RELEASED_FILES = ['README.md', 'docs', 'examples', 'jest.config.js', 'test', 'tsconfig.json'];

const { values, positionals: files } = parseArgs({
  allowPositionals: true,
  options: { here: { type: 'boolean' }, testNamePattern: { type: 'string', short: 't' } },
});

/** Lays out a checkout of the release in which the package itself is the present one. */
function checkOut({ commit, liftedRefusals }: Release): string {
  if (spawnSync('git', ['cat-file', '-e', `${commit}^{commit}`], { cwd: ROOT }).status !== 0) {
    throw new Error(`git has no commit ${commit}. In a shallow clone, run git fetch --unshallow.`);
  }
  const folder = join(ROOT, 'build-compatibility', commit);
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(join(folder, 'dist'), { recursive: true });
  const archive = join(folder, 'release.tar');
  execFileSync('git', ['archive', '-o', archive, commit, ...RELEASED_FILES], { cwd: ROOT });
  execFileSync('tar', ['-xf', archive], { cwd: folder });
  for (const [file, lines] of Object.entries(liftedRefusals)) {
    const path = join(folder, 'test', file);
    writeFileSync(
      path,
      lines.reduce((text, line) => text.replace(line, ''), readFileSync(path, 'utf8')),
    );
  }
  for (const path of ['build', 'dist/lib']) symlinkSync(join(ROOT, path), join(folder, path));
  // Copied, so that `npm start` finds the release's examples beside it.
  for (const path of ['package.json', 'dist/scripts']) {
    cpSync(join(ROOT, path), join(folder, path), { recursive: true });
  }
  return folder;
}

function compileExamples(folder: string): number {
  const tsc = [require.resolve('typescript/bin/tsc'), '-p', folder];
  return spawnSync(process.execPath, tsc, { stdio: 'inherit' }).status ?? 1;
}

function escapeRegExp(text: string): string {
  return text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');
}

/** Throws for a title that the release lacks, so that the list cannot go stale. */
function titlesToSkip({ commit, internalTests }: Release, folder: string): string[] {
  return Object.entries(internalTests).flatMap(([file, reasons]) => {
    const source = readFileSync(join(folder, 'test', file), 'utf8');
    const titles = Object.keys(reasons);
    const missing = titles.find((title) => !source.includes(title));
    if (missing !== undefined) throw new Error(`${file} of ${commit} has no test "${missing}".`);
    return titles;
  });
}

function jestCommand(release: Release, folder: string): string[] {
  // The files of the skipped tests import these at the top, and the present build may lack them.
  writeFileSync(join(folder, 'absent.js'), '');
  const absent = release.internalModules.map((name) => [`/dist/lib/${name}$`, '<rootDir>/absent']);
  const skipped = titlesToSkip(release, folder).map(escapeRegExp).join('|') || '(?!)';
  return [
    process.execPath,
    join(ROOT, 'node_modules/jest/bin/jest.js'),
    ...files,
    `--config=${join(folder, 'jest.config.js')}`,
    `--moduleNameMapper=${JSON.stringify(Object.fromEntries(absent))}`,
    `--testNamePattern=^(?!.*(?:${skipped})).*(?:${values.testNamePattern ?? ''})`,
    ...['device', 'interop'].map((kind) => `--roots=${join(folder, 'test', kind)}`),
  ];
}

async function check(release: Release): Promise<number> {
  console.log(`Checking against ${release.version} (${release.commit}).`);
  const folder = checkOut(release);
  const compiled = compileExamples(folder);
  buildHelperAddon(join(folder, 'test/fixtures/fork.cc'));
  const command = jestCommand(release, folder);
  // Node parses these certificates at every start, which is slow under emulation.
  const env = { ...process.env, NODE_EXTRA_CA_CERTS: undefined };
  const tested = values.here
    ? (spawnSync(command[0], command.slice(1), { cwd: ROOT, env, stdio: 'inherit' }).status ?? 1)
    : await runInLab(command, { cwd: ROOT, env, stdin: null, timeout: GUEST_TIMEOUT_MS });
  if (compiled !== 0) console.error(`The examples of ${release.version} no longer compile.`);
  return compiled || tested;
}

async function main(): Promise<number> {
  let status = 0;
  for (const release of RELEASES) status = (await check(release)) || status;
  return status;
}

exitWith(main());
