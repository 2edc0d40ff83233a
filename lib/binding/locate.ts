import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';

export const PACKAGE_ROOT = join(__dirname, '../../..');

/** Where node-gyp leaves an addon that was compiled on this machine. */
export const OWN_BUILD = join(PACKAGE_ROOT, 'build/Release/rdma.node');

/** The package's own build if it has one, or else the prebuild that fits. Throws if none does. */
export function locateAddon(): string {
  // A checkout's prebuilds are left over from packing, and may be older than its sources.
  const isCheckout = existsSync(join(PACKAGE_ROOT, 'scripts/setup.js'));
  if (isCheckout || existsSync(OWN_BUILD)) return OWN_BUILD;
  const prebuilds = createRequire(__filename)('node-gyp-build') as { path(root: string): string };
  return prebuilds.path(PACKAGE_ROOT);
}
