/** As a script, cross-compiles the prebuild and the tests' own addons for the arm64 guest. */
import { copyFileSync, existsSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { helperAddonFlags, ROOT } from '../helper-addon';
import { matchesSources } from '../install/sources';
import { toolchain } from '../prebuilds/compile';
import { run } from '../setup/step';

const FOLDER = join(ROOT, 'build/arm64');
const PREBUILD = join(ROOT, 'prebuilds/linux-arm64/rdma.glibc.node');

const COVER_ADDONS = `
(cd "$0"; for addon in *.node Release/*.node; do mount --bind $addon ../$addon; done)
exec "$@"`;

/**
 * Words to put before a command in the guest, so that it finds the arm64 addons in place of the
 * host's.
 */
export const WITH_ARM64_ADDONS = ['sh', '-ec', COVER_ADDONS, FOLDER];

function buildArm64Addons(): void {
  if (!existsSync(PREBUILD) || !matchesSources(PREBUILD, ROOT)) {
    run([process.execPath, join(__dirname, '../prebuilds/index.js'), 'arm64']);
  }
  mkdirSync(join(FOLDER, 'Release'), { recursive: true });
  copyFileSync(PREBUILD, join(FOLDER, 'Release/rdma.node'));
  const source = join(ROOT, 'test/fixtures/kernel_objects.cc');
  const output = join(FOLDER, 'kernel_objects.node');
  run([toolchain('arm64').tool('g++'), ...helperAddonFlags(), source, '-o', output]);
}

if (require.main === module) buildArm64Addons();
