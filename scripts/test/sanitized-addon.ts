/** As a script, builds the addon under AddressSanitizer and UBSan, beside the ordinary one. */
import { execFileSync } from 'node:child_process';
import { cpSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from '../helper-addon';
import { configureArguments } from '../install/configure';

const FOLDER = join(ROOT, 'build-sanitized');

export function buildSanitizedAddon(): void {
  mkdirSync(FOLDER, { recursive: true });
  for (const source of ['binding.gyp', 'native']) {
    cpSync(join(ROOT, source), join(FOLDER, source), { recursive: true, preserveTimestamps: true });
  }
  const nodeGyp = [join(ROOT, 'node_modules/node-gyp/bin/node-gyp.js'), '--loglevel=error'];
  const env = {
    ...process.env,
    GYP_DEFINES: 'sanitize=1',
    MAKEFLAGS: '--silent --no-print-directory',
  };
  for (const args of [
    ['configure', ...configureArguments()],
    ['build', '-j', 'max'],
  ]) {
    execFileSync(process.execPath, [...nodeGyp, ...args], { cwd: FOLDER, env, stdio: 'inherit' });
  }
}

/** The variables that make a process load the sanitized addon. */
export function sanitizedAddonEnvironment(): NodeJS.ProcessEnv {
  return {
    NODE_RDMA_ADDON: join(FOLDER, 'build/Release/rdma.node'),
    LD_PRELOAD: execFileSync('g++', ['-print-file-name=libasan.so'], { encoding: 'utf8' }).trim(),
    // Node and rdma-core keep allocations until exit. The tests count the device's objects instead.
    ASAN_OPTIONS: 'detect_leaks=0',
  };
}

if (require.main === module) buildSanitizedAddon();
