import { dirname } from 'node:path';
import { readText } from '../../core/sysfs';
import { listOf } from '../suggest';
import { fail, ok, type Verdict, warn, writeAsRoot } from './finding';

const RESOURCES = [
  // librdmacm takes a context beside ours. A connection is a domain, two queues and its regions.
  { key: 'hca_handle', noun: 'contexts', needed: 2, ample: 8 },
  { key: 'hca_object', noun: 'objects', needed: 16, ample: 256 },
];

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

/** Undefined for "max". */
function readCount(file: string, device: string, key: string): number | undefined {
  const line = readText(file)
    ?.split('\n')
    .find((each) => each.startsWith(`${device} `));
  const count = RegExp(`${key}=(\\d+)`).exec(line ?? '')?.[1];
  return count === undefined ? undefined : Number(count);
}

export function checkCgroup(device: string, sysfs: string): Verdict {
  const limits = groupFolders(sysfs).flatMap((folder) =>
    RESOURCES.flatMap((resource) => {
      const file = `${folder}/rdma.max`;
      const max = readCount(file, device, resource.key);
      if (max === undefined) return [];
      const used = readCount(`${folder}/rdma.current`, device, resource.key) ?? 0;
      return [{ ...resource, file, max, left: Math.max(0, max - used) }];
    }),
  );
  const describe = (some: typeof limits): string =>
    listOf(some.map(({ left, max, noun }) => `${left} of ${max} ${noun}`));
  const exhausted = limits.filter(({ left, needed }) => left < needed);
  const tight = exhausted.length > 0 ? exhausted : limits.filter(({ left, ample }) => left < ample);
  if (tight.length === 0) return ok(limits.length > 0 ? `${describe(limits)} left` : 'no limit');
  return (exhausted.length > 0 ? fail : warn)(
    `The rdma cgroup leaves this process only ${describe(tight)}.`,
    tight.map(({ file, key }) => writeAsRoot(file, `${device} ${key}=max`)),
  );
}
