/**
 * `npm test [-- JEST_ARGUMENTS]`: lab tests, then device and interop tests in one guest, or on the
 * NIC that RDMA_TEST_ADDRESS names, while unit and package tests run on the host. `--sanitize` runs
 * the device and interop tests alone, with the addon built under AddressSanitizer and UBSan.
 */
import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, mkdirSync } from 'node:fs';
import { constants, setPriority } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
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

/** Takes what CPU a guest leaves, and holds its report back until it is asked for. */
function runInBackground([program, ...args]: string[]): () => Promise<number> {
  const child = spawn(program, args, { cwd: ROOT, stdio: ['ignore', 'pipe', 'pipe'] });
  setPriority(child.pid!, constants.priority.PRIORITY_BELOW_NORMAL);
  const ended = Promise.all([text(child.stdout), text(child.stderr), once(child, 'close')]);
  return async () => {
    const [stdout, stderr] = await ended;
    process.stdout.write(stdout);
    process.stderr.write(stderr);
    return child.exitCode ?? 1;
  };
}

async function main(): Promise<number> {
  const onRealNic = Boolean(process.env.RDMA_TEST_ADDRESS);
  for (const name of ['fork', 'kernel_objects', 'late_leave'])
    buildHelperAddon(`test/fixtures/${name}.cc`);
  const lab = sanitize || onRealNic ? 0 : runOnHost(jest(['lab']));
  const reportOnHost = sanitize ? () => 0 : runInBackground(jest(['unit', 'package']));
  const env = sanitize ? buildSanitizedAddon() : { ...process.env };
  // Node parses these at every start, which can triple its time under emulation. No test needs them.
  delete env.NODE_EXTRA_CA_CERTS;
  const command = jest(['device', 'interop']);
  const device = onRealNic
    ? runOnHost(command, env)
    : await runInLab(command, { cwd: ROOT, env, stdin: null, timeout: GUEST_TIMEOUT_MS });
  return (await reportOnHost()) || lab || device;
}

exitWith(main());
