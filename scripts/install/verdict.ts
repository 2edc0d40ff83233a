/** Decides whether the addon that the library would load will do. */
import { spawnSync } from 'node:child_process';
import { hasGlibc, locateAddon, OWN_BUILD, PACKAGE_ROOT } from '../../lib/binding/locate';
import { matchesSources } from './sources';

export type Verdict =
  | { outcome: 'loads' }
  | { outcome: 'lacks rdma-core'; detail: string }
  | { outcome: 'compile'; detail: string };

const RDMA_CORE_LIBRARY = /lib(ibverbs|rdmacm|nl-[\w-]+)\.so/;
const LOAD =
  'try { require(process.argv[1]) } catch (e) { console.log(e.message); process.exit(1) }';

/**
 * Loads the addon in another process, because a binary that does not fit may crash rather than
 * throw.
 */
function loadFailure(addon: string): string | undefined {
  const { status, signal, stdout } = spawnSync(process.execPath, ['-e', LOAD, addon], {
    encoding: 'utf8',
  });
  return status === 0 ? undefined : (signal ?? stdout.trim());
}

export function judgeAddon(): Verdict {
  const compile = (detail: string): Verdict => ({ outcome: 'compile', detail });
  if (['true', 'node-rdma'].includes(process.env.npm_config_build_from_source ?? '')) {
    return compile('a build from source was asked for');
  }
  let addon: string;
  try {
    addon = locateAddon();
  } catch {
    return compile(`no prebuild fits this ${process.platform}-${process.arch} system`);
  }
  if (addon !== OWN_BUILD) {
    if (!hasGlibc()) return compile('the prebuild needs glibc');
    if (!matchesSources(addon, PACKAGE_ROOT))
      return compile('the sources differ from the prebuild');
  }
  const failure = loadFailure(addon);
  if (failure === undefined) return { outcome: 'loads' };
  // A build would need the same libraries, and this addon will load once they are there.
  if (RDMA_CORE_LIBRARY.test(failure)) return { outcome: 'lacks rdma-core', detail: failure };
  return compile(`the addon does not load (${failure})`);
}
