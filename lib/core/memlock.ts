import { isNativeError } from '../binding';
import { errno, RdmaError, type RdmaErrorDetails } from './errors';
import { formatBytes } from './format';
import { native } from './native';
import { readText } from './sysfs';

/** What the kernel counts against the memlock limit, other libraries' pages included. */
export function pinnedByProcess(): number {
  return Number(/^VmPin:\s*(\d+) kB/m.exec(readText('/proc/self/status') ?? '')?.[1] ?? 0) * 1024;
}

export function memlockError(what: string, pinned: number, details?: RdmaErrorDetails): RdmaError {
  return new RdmaError(
    'ERR_RDMA_MEMLOCK',
    `Cannot pin ${what}: this process has ${formatBytes(pinned)} pinned, ` +
      `and its memlock limit is ${formatBytes(native().memlock().limit)}.`,
    {
      ...details,
      hint:
        'Raise the limit: ulimit -l unlimited in a shell, LimitMEMLOCK=infinity in a systemd unit, ' +
        'or --ulimit memlock=-1 for Docker.',
    },
  );
}

const QUEUE_CALLS = ['ibv_create_cq', 'ibv_resize_cq', 'ibv_create_qp', 'ibv_create_srq'];

/**
 * For a failed registration of `asked` bytes, or a queue of at most that. Undefined unless the
 * memlock limit binds this process and those bytes would pass it: the kernel gives the same errno
 * when memory is short. `hidesErrno` is for a provider that replaces the kernel's errno with EIO.
 */
export function diagnoseMemlock(
  thrown: unknown,
  asked: number,
  hidesErrno = false,
): RdmaError | undefined {
  if (!isNativeError(thrown)) return undefined;
  const isQueue = QUEUE_CALLS.includes(thrown.syscall);
  if (!isQueue && thrown.syscall !== 'ibv_reg_mr') return undefined;
  const { limit, exempt } = native().memlock();
  // EPERM is the kernel's answer to a limit of 0.
  const fits =
    thrown.errno === errno.ENOMEM ||
    (thrown.errno === errno.EPERM && limit === 0) ||
    (thrown.errno === errno.EIO && hidesErrno);
  const pinned = pinnedByProcess();
  if (exempt || !fits || pinned + asked <= limit) return undefined;
  const what = isQueue ? `a queue of up to ${formatBytes(asked)}` : formatBytes(asked);
  return memlockError(what, pinned, { errno: thrown.errno, syscall: thrown.syscall });
}
