import { RdmaError, type RdmaErrorDetails } from './errors';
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
