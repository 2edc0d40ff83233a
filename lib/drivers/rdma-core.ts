/** Which rdma-core this process has loaded. Only the names of its libraries tell. */
import { readText } from '../core/sysfs';

export type Release = readonly [major: number, minor: number];

/** The file names of libibverbs and librdmacm. */
export function loadedLibraries(): string[] {
  const mapped = readText('/proc/self/maps')?.match(/(?<=\/)lib(ibverbs|rdmacm)\.so\S*/g) ?? [];
  return [...new Set(mapped)].sort();
}

/** From a name such as `libibverbs.so.1.14.44.0`. Undefined if the name has no release. */
export function rdmaCoreRelease(): Release | undefined {
  const found = /libibverbs\.so\.1\.\d+\.(\d+)\.(\d+)/.exec(loadedLibraries().join());
  return found === null ? undefined : [Number(found[1]), Number(found[2])];
}

/**
 * For a fix that came with the major release `since`. `backports` gives, for earlier ones, the first
 * minor release that has it. A release that is unknown is taken to lack it.
 */
export function lacksFix(
  since: number,
  backports: Partial<Record<number, number>>,
  [major, minor] = rdmaCoreRelease() ?? [0, 0],
): boolean {
  return major < since && minor < (backports[major] ?? Infinity);
}
