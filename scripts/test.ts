/**
 * `npm test [-- JEST_ARGUMENTS]`: unit, package and lab tests on the host, then device and interop
 * tests in one guest, or on the NIC that RDMA_TEST_ADDRESS names. `--sanitize` runs the latter two
 * alone, with the addon built under AddressSanitizer and UBSan.
 */
import { execFileSync, spawnSync } from 'node:child_process';
import { cpSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { runInLab } from '../lib/lab';
import { exitWith } from './devices';
import { buildHelperAddon, ROOT } from './helper-addon';
import { configureArguments } from './install/configure';

const GUEST_TIMEOUT_MS = 45 * 60_000;

const sanitize = process.argv.includes('--sanitize');
const jestArguments = process.argv.slice(2).filter((argument) => argument !== '--sanitize');

function jest(folders: string[]): string[] {
  const roots = folders.map((folder) => `--roots=test/${folder}`);
  const filtered = jestArguments.length > 0 ? ['--passWithNoTests'] : [];
  const script = join(ROOT, 'node_modules/jest/bin/jest.js');
  return [process.execPath, script, ...jestArguments, ...roots, ...filtered];
}

function runOnHost([program, ...args]: string[], env = process.env): number {
  return spawnSync(program, args, { cwd: ROOT, env, stdio: 'inherit' }).status ?? 1;
}

/** Builds beside the ordinary addon, and returns the environment that loads it. */
function buildSanitizedAddon(): NodeJS.ProcessEnv {
  const folder = join(ROOT, 'build-sanitized');
  mkdirSync(folder, { recursive: true });
  for (const source of ['binding.gyp', 'native']) {
    cpSync(join(ROOT, source), join(folder, source), { recursive: true, preserveTimestamps: true });
  }
  const nodeGyp = [join(ROOT, 'node_modules/node-gyp/bin/node-gyp.js'), '--loglevel=error'];
  execFileSync(
    process.execPath,
    [...nodeGyp, 'configure', 'build', '-j', 'max', ...configureArguments()],
    {
      cwd: folder,
      env: { ...process.env, GYP_DEFINES: 'sanitize=1' },
      stdio: 'inherit',
    },
  );
  return {
    ...process.env,
    NODE_RDMA_ADDON: join(folder, 'build/Release/rdma.node'),
    LD_PRELOAD: execFileSync('g++', ['-print-file-name=libasan.so'], { encoding: 'utf8' }).trim(),
    // Node and rdma-core keep allocations until exit. The tests count kernel objects instead.
    ASAN_OPTIONS: 'detect_leaks=0',
  };
}

async function main(): Promise<number> {
  const onRealNic = Boolean(process.env.RDMA_TEST_ADDRESS);
  buildHelperAddon('test/fixtures/fork.cc');
  const host = sanitize ? 0 : runOnHost(jest(['unit', 'package', ...(onRealNic ? [] : ['lab'])]));
  const env = sanitize ? buildSanitizedAddon() : process.env;
  const command = jest(['device', 'interop']);
  const device = onRealNic
    ? runOnHost(command, env)
    : await runInLab(command, { cwd: ROOT, env, stdin: null, timeout: GUEST_TIMEOUT_MS });
  return host || device;
}

exitWith(main());
