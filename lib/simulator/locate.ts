import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { hasGlibc, locateAddon, OWN_BUILD, PACKAGE_ROOT } from '../binding/locate';
import { compileSimulator, isCompiled } from './compile';

/**
 * The folder of the simulator that goes with the addon. Beside a prebuild there is one already, and
 * where the addon was compiled, the simulator is compiled on first use.
 */
export function locateSimulator(report: (progress: string) => void): string {
  if (process.platform !== 'linux' || !hasGlibc()) {
    throw new Error('The simulator needs Linux with glibc. A container such as node:22 has that.');
  }
  const addon = locateAddon();
  if (addon !== OWN_BUILD) return join(dirname(addon), 'simulator');
  if (!existsSync(addon)) throw new Error('The addon is not built. Run: npm run build');
  const folder = join(PACKAGE_ROOT, 'build/simulator');
  if (isCompiled(folder)) return folder;
  report('Compiling the simulator, which is done once.');
  try {
    compileSimulator(folder);
  } catch (cause) {
    const reason = (cause as Error).message.split('\n')[0];
    const needs = `It needs g++, rdma-core's headers and the right to write to ${folder}.`;
    throw new Error(`Cannot compile the simulator (${reason}). ${needs}`, { cause });
  }
  return folder;
}
