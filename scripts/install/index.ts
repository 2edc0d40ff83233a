/** Leaves an installed package with an addon: its prebuild if that fits, or else one compiled here. */
import { spawnSync } from 'node:child_process';
import { PACKAGE_ROOT } from '../../lib/binding/locate';
import { configureArguments } from './configure';
import { checkBuildRequirements } from './requirements';
import { judgeAddon } from './verdict';

function say(message: string): void {
  console.error(`node-rdma: ${message}`);
}

function compile(): void {
  checkBuildRequirements();
  const jobs = `--jobs=${process.env.JOBS || 'max'}`;
  // The package manager puts its own node-gyp on an install script's PATH.
  const { error, status, signal } = spawnSync(
    'node-gyp',
    ['rebuild', jobs, ...configureArguments()],
    { cwd: PACKAGE_ROOT, stdio: 'inherit' },
  );
  if (error)
    throw new Error(`node-gyp cannot be run (${error.message}). Try: npm rebuild node-rdma`);
  if (status !== 0) throw new Error(`node-gyp failed (${signal ?? `exit status ${status}`}).`);
}

function install(): void {
  if (process.platform !== 'linux') {
    say(`RDMA needs Linux. On ${process.platform} the package imports, and lists no devices.`);
    return;
  }
  const verdict = judgeAddon();
  if (verdict.outcome === 'lacks rdma-core') {
    say(`no devices are listed until rdma-core 35 or later is installed (${verdict.detail}).`);
    say('the simulated devices work without it: npx node-rdma sim -- COMMAND');
  } else if (verdict.outcome === 'compile') {
    say(`compiling the addon, because ${verdict.detail}.`);
    compile();
  }
}

try {
  install();
} catch (error) {
  // npm shows an install script's output only if it fails.
  say((error as Error).message);
  process.exitCode = 1;
}
