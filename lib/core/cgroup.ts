/** The limits that the rdma cgroup sets for this process, as they are now. */
import { existsSync } from 'node:fs';
import { dirname } from 'node:path';
import { readText } from './sysfs';

/**
 * `needed` is what one connection takes: librdmacm opens a context beside ours, and the objects are
 * a domain, two queues and the regions.
 */
const RESOURCES = [
  { key: 'hca_handle', noun: 'contexts', needed: 2 },
  { key: 'hca_object', noun: 'objects', needed: 16 },
] as const;

export type CgroupLimit = (typeof RESOURCES)[number] & {
  device: string;
  /** The `rdma.max` that sets it. */
  file: string;
  max: number;
  left: number;
};

/** This process's group and its ancestors, each of which can set a limit. */
function groupFolders(sysfs: string): string[] {
  const membership = readText('/proc/self/cgroup') ?? '';
  const version1 = /^\d+:rdma:(\/.*)$/m.exec(membership)?.[1];
  const root = `${sysfs}/fs/cgroup${version1 === undefined ? '' : '/rdma'}`;
  const folders = [];
  let group = version1 ?? /^0::(\/.*)$/m.exec(membership)?.[1] ?? '/';
  for (; group !== '/'; group = dirname(group)) folders.push(root + group);
  return [...folders, root];
}

function linesByDevice(file: string): Map<string, string> {
  const lines = readText(file)?.split('\n') ?? [];
  return new Map(lines.map((line) => [line.split(' ')[0], line]));
}

/** Undefined for "max". */
function countIn(line: string | undefined, key: string): number | undefined {
  const count = RegExp(`${key}=(\\d+)`).exec(line ?? '')?.[1];
  return count === undefined ? undefined : Number(count);
}

export function cgroupLimits(sysfs = '/sys'): CgroupLimit[] {
  return groupFolders(sysfs).flatMap((folder) => {
    const file = `${folder}/rdma.max`;
    const usage = linesByDevice(`${folder}/rdma.current`);
    return [...linesByDevice(file)].flatMap(([device, line]) =>
      RESOURCES.flatMap((resource) => {
        const max = countIn(line, resource.key);
        if (max === undefined) return [];
        const left = Math.max(0, max - (countIn(usage.get(device), resource.key) ?? 0));
        return [{ ...resource, device, file, max, left }];
      }),
    );
  });
}

/** Whether a cgroup namespace hides this group's ancestors. The real root has no `cgroup.type`. */
export function cgroupHidesAncestors(): boolean {
  return existsSync('/sys/fs/cgroup/cgroup.type');
}

/** Undefined unless a limit leaves too little for one more connection. */
export function exhaustedCgroupHint(key?: CgroupLimit['key'], sysfs?: string): string | undefined {
  const exhausted = cgroupLimits(sysfs)
    .filter((limit) => limit.left < limit.needed && limit.key === (key ?? limit.key))
    .map(({ left, max, noun, device, file }) => `${left} of ${max} ${noun} on ${device} (${file})`);
  if (exhausted.length === 0) return undefined;
  return (
    `The rdma cgroup leaves this process ${exhausted.join(' and ')}. ` +
    'Raise that limit, or close what is unused.'
  );
}
