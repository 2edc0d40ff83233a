import { native } from '../../core/native';
import { readText } from '../../core/sysfs';
import { formatSize } from '../units';
import { asRoot, fail, ok, type Verdict, warn } from './finding';

/** One connection's ring for copied sends can grow to this. */
const WORKABLE = 2 ** 20;
const AMPLE = 64 * 2 ** 20;

export function checkMemlock(): Verdict {
  const { limit, exempt } = native().memlock();
  if (limit === Infinity) return ok('unlimited');
  if (exempt) return ok(`${formatSize(limit)}, which CAP_IPC_LOCK lets this process exceed`);
  if (limit >= AMPLE) return ok(formatSize(limit));

  const mayRaise = /^Max locked memory +\S+ +unlimited/m.test(readText('/proc/self/limits') ?? '');
  const fix = [mayRaise ? 'ulimit -l unlimited' : asRoot('prlimit --pid $$ --memlock=unlimited')];
  const note =
    'That is for this shell. systemd takes LimitMEMLOCK=infinity, and Docker --ulimit memlock=-1.';
  const problem = `A process may pin only ${formatSize(limit)}`;
  return limit < WORKABLE
    ? fail(`${problem}, and one connection can need 1 MiB.`, fix, note)
    : warn(`${problem}, in all its regions together.`, fix, note);
}
