import { existsSync, statSync } from 'node:fs';
import { join } from 'node:path';

/** A bundle that is an ES module has no folder. */
const FOLDER = typeof __dirname === 'string' ? __dirname : '/';

export const PACKAGE_ROOT = join(FOLDER, '../../..');

/** Where node-gyp leaves an addon that was compiled on this machine. */
export const OWN_BUILD = join(PACKAGE_ROOT, 'build/Release/rdma.node');

/**
 * Whether this code has been moved out of its package, and so away from the addon. It is settled on
 * import, since the package may be out of reach later, as after `setuid()`.
 */
export const IS_BUNDLED =
  FOLDER !== join(PACKAGE_ROOT, 'dist/lib/binding') || !existsSync(join(FOLDER, 'locate.js'));

/** Throws where `existsSync` would take a folder that it may not enter for an empty one. */
function exists(path: string): boolean {
  return statSync(path, { throwIfNoEntry: false }) !== undefined;
}

export function hasGlibc(): boolean {
  const { header } = process.report.getReport() as { header: { glibcVersionRuntime?: string } };
  return header.glibcVersionRuntime !== undefined;
}

/** The package's own build if it has one, or else the prebuild that fits. Throws if none does. */
export function locateAddon(): string {
  // The paths would otherwise lead into the program's folders, and could find another's addon.
  if (IS_BUNDLED) throw new Error('a bundler has moved its JavaScript away from it');
  // A checkout's prebuilds are left over from packing, and may be older than its sources.
  const isCheckout = existsSync(join(PACKAGE_ROOT, 'scripts/setup.js'));
  // Tools that trace files, as for a standalone build of Next.js, copy only the paths that they can
  // work out from the source. So both are written out in full, from `__dirname`.
  const ownBuild = join(__dirname, '../../../build/Release/rdma.node');
  const prebuild = join(
    __dirname,
    '../../../prebuilds',
    `linux-${process.arch}`,
    'rdma.glibc.node',
  );
  if (exists(ownBuild) || isCheckout) return ownBuild;
  // The install script knows musl everywhere. Here only the quick test is affordable.
  const fits = process.platform === 'linux' && !existsSync('/etc/alpine-release');
  if (fits && exists(prebuild)) return prebuild;
  throw new Error(`no prebuild fits this ${process.platform}-${process.arch} system`);
}
