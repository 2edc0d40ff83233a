import { cgroupLimits } from '../../core/cgroup';
import { listOf } from '../../core/format';
import { fail, ok, type Verdict, warn, writeAsRoot } from './finding';

const AMPLE = { hca_handle: 8, hca_object: 256 };

export function checkCgroup(device: string, sysfs: string): Verdict {
  const limits = cgroupLimits(sysfs).filter((limit) => limit.device === device);
  const describe = (some: typeof limits): string =>
    listOf(some.map(({ left, max, noun }) => `${left} of ${max} ${noun}`));
  const exhausted = limits.filter(({ left, needed }) => left < needed);
  const tight =
    exhausted.length > 0 ? exhausted : limits.filter(({ left, key }) => left < AMPLE[key]);
  if (tight.length === 0) return ok(limits.length > 0 ? `${describe(limits)} left` : 'no limit');
  return (exhausted.length > 0 ? fail : warn)(
    `The rdma cgroup leaves this process only ${describe(tight)}.`,
    tight.map(({ file, key }) => writeAsRoot(file, `${device} ${key}=max`)),
  );
}
