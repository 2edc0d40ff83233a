import { isNativeError } from '../binding';
import { errno, RdmaError, type RdmaErrorDetails } from './errors';
import { formatBytes } from './format';
import { native } from './native';
import { readText } from './sysfs';

/** What the kernel counts against the memlock limit, other libraries' pages included. */
export function pinnedByProcess(): number {
  return Number(/^VmPin:\s*(\d+) kB/m.exec(readText('/proc/self/status') ?? '')?.[1] ?? 0) * 1024;
}

export function memlockError(asked: number, pinned: number, details?: RdmaErrorDetails): RdmaError {
  return new RdmaError(
    'ERR_RDMA_MEMLOCK',
    `Cannot pin ${formatBytes(asked)}: this process has ${formatBytes(pinned)} pinned, ` +
      `and its memlock limit is ${formatBytes(native().memlock().limit)}.`,
    {
      ...details,
      hint:
        'Raise the limit: ulimit -l unlimited in a shell, LimitMEMLOCK=infinity in a systemd unit, ' +
        'or --ulimit memlock=-1 for Docker.',
    },
  );
}

/**
 * For a failed registration of `asked` bytes. Undefined unless the memlock limit binds this process
 * and those bytes would pass it: the kernel gives the same errno when memory is short.
 */
export function diagnoseMemlock(thrown: unknown, asked: number): RdmaError | undefined {
  if (!isNativeError(thrown) || thrown.syscall !== 'ibv_reg_mr') return undefined;
  const { limit, exempt } = native().memlock();
  // EPERM is the kernel's answer to a limit of 0.
  const fits = thrown.errno === errno.ENOMEM || (thrown.errno === errno.EPERM && limit === 0);
  const pinned = pinnedByProcess();
  if (exempt || !fits || pinned + asked <= limit) return undefined;
  return memlockError(asked, pinned, { errno: thrown.errno, syscall: thrown.syscall });
}
