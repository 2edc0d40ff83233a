import { constants } from 'node:os';
import { getSystemErrorMap } from 'node:util';
import { isNativeError, nameOf } from '../binding';
import { cgroupHidesAncestors, exhaustedCgroupHint } from './cgroup';
import { nextTick } from './realm';

export const { errno } = constants;

export type RdmaErrorCode =
  | 'ERR_RDMA_ADDRESS'
  | 'ERR_RDMA_ADDRESS_IN_USE'
  | 'ERR_RDMA_BUDGET'
  | 'ERR_RDMA_CLOSED'
  | 'ERR_RDMA_COMPLETION'
  | 'ERR_RDMA_DEVICE_REMOVED'
  | 'ERR_RDMA_DISCONNECTED'
  | 'ERR_RDMA_FLUSHED'
  | 'ERR_RDMA_INVALID_STATE'
  | 'ERR_RDMA_MEMLOCK'
  | 'ERR_RDMA_NO_DEVICE'
  | 'ERR_RDMA_NO_ROUTE'
  | 'ERR_RDMA_NOT_CONNECTED'
  | 'ERR_RDMA_PROTOCOL'
  | 'ERR_RDMA_QP_CREATE'
  | 'ERR_RDMA_QP_FAILED'
  | 'ERR_RDMA_QUEUE_FULL'
  | 'ERR_RDMA_REJECTED'
  | 'ERR_RDMA_REMOTE'
  | 'ERR_RDMA_STALE_CONTEXT'
  | 'ERR_RDMA_SYSTEM'
  | 'ERR_RDMA_TIMEOUT'
  | 'ERR_RDMA_UNSUPPORTED';

export type RejectionReason = 'no-listener' | 'rejected' | 'other';

export type NoDeviceReason =
  | 'no-addon'
  | 'unsupported-runtime'
  | 'no-library'
  | 'no-device'
  | 'no-provider'
  | 'no-device-node'
  | 'no-permission'
  | 'unknown-name';

export type CreationStep =
  | 'limits'
  | 'budget'
  | 'device'
  | 'protection domain'
  | 'completion queue'
  | 'queue pair'
  | 'init'
  | 'receive buffers';

export interface RdmaErrorDetails {
  /** The system's error number. It is positive, as in `os.constants.errno`. */
  errno?: number;
  /** The C call that failed. */
  syscall?: string;
  /** A completion's `Status`, or the connection manager's reason code. */
  status?: number;
  /** What to do about the failure. The message ends with this hint too. */
  hint?: string;
  reason?: RejectionReason | NoDeviceReason;
  /** What the peer sent with its rejection. */
  privateData?: Buffer;
  /** The step at which creating a queue pair failed. */
  step?: CreationStep;
  /** The `code` of the `ReplyError` that a channel's peer threw. */
  remoteCode?: string;
  /**
   * For a channel's call, whether a handler may have seen the call. If false, repeating the call is
   * safe.
   */
  sent?: boolean;
  /** How many of a channel's messages may be lost. */
  lostMessages?: number;
  cause?: unknown;
}

// The brand lets instanceof work across V8 contexts and duplicate installs.
const BRAND = Symbol.for('node-rdma.RdmaError');

export class RdmaError extends Error {
  readonly code: RdmaErrorCode;
  declare readonly errno?: number;
  declare readonly syscall?: string;
  declare readonly status?: number;
  declare readonly hint?: string;
  declare readonly reason?: RejectionReason | NoDeviceReason;
  declare readonly privateData?: Buffer;
  declare readonly step?: CreationStep;
  declare readonly remoteCode?: string;
  declare readonly sent?: boolean;
  declare readonly lostMessages?: number;

  constructor(code: RdmaErrorCode, message: string, { cause, ...details }: RdmaErrorDetails = {}) {
    super(
      details.hint ? `${message} ${details.hint}` : message,
      cause === undefined ? undefined : { cause },
    );
    this.code = code;
    const known = Object.entries(details).filter(([, value]) => value !== undefined);
    Object.assign(this, Object.fromEntries(known));
  }

  static override [Symbol.hasInstance](value: unknown): boolean {
    if (this !== RdmaError) return Function.prototype[Symbol.hasInstance].call(this, value);
    return typeof value === 'object' && value !== null && BRAND in value;
  }
}

Object.defineProperties(RdmaError.prototype, {
  name: { value: 'RdmaError', writable: true, configurable: true },
  [BRAND]: { value: true },
});

export function hasCode(error: unknown, code: RdmaErrorCode): error is RdmaError {
  return error instanceof RdmaError && error.code === code;
}

/** Describes an errno, as in "EINVAL (invalid argument)". */
export function describeErrno(code: number): string {
  if (code === 0) return 'no errno';
  const text = getSystemErrorMap().get(-code)?.[1];
  return `${nameOf(errno, code) ?? `errno ${code}`}${text ? ` (${text})` : ''}`;
}

/** The hint for a cgroup limit that this process cannot read. */
export const CGROUP_HINT =
  'An rdma cgroup outside this container may limit it: there, compare rdma.current with rdma.max.';

const RETRY_HINT = 'The kernel is short of a resource. Close what is unused, and try again.';

const SHORTAGE_HINTS = new Map([
  [errno.EMFILE, 'Close descriptors, or raise the limit on open files (ulimit -n), and try again.'],
  [errno.ENFILE, 'The whole system is out of file descriptors (fs.file-max). Try again.'],
  [errno.ENOMEM, 'Free memory, or raise the limit on it, and try again.'],
  [errno.ENOBUFS, RETRY_HINT],
  [errno.EAGAIN, RETRY_HINT],
]);

/**
 * Returns the hint for an errno that means a shortage on this machine, and undefined for any other
 * errno.
 */
export function shortageHint(code: number): string | undefined {
  return SHORTAGE_HINTS.get(code);
}

/**
 * Returns the hint for EAGAIN from the kernel's RDMA calls, which is how an rdma cgroup refuses.
 */
export function refusedObjectHint(): string {
  return exhaustedCgroupHint() ?? (cgroupHidesAncestors() ? CGROUP_HINT : RETRY_HINT);
}

/**
 * Picks the hint for a failed call. Where the errno tells more than the caller knows, the errno's
 * hint replaces `given`.
 */
function hintFor(syscall: string, code: number, given: string | undefined): string | undefined {
  if (code === errno.EAGAIN && syscall === 'pthread_create') {
    return 'The process cannot start a thread. See ulimit -u, pids.max and its memory, and try again.';
  }
  if (code === errno.EAGAIN && syscall.startsWith('ibv_')) return refusedObjectHint();
  if (code === errno.EMFILE || code === errno.ENFILE) return shortageHint(code);
  return given ?? shortageHint(code);
}

/** Makes an error like those that the addon throws, for a call that returned its errno instead. */
export function failedCall(syscall: string, code: number): Error {
  return Object.assign(new Error(syscall), { syscall, errno: code });
}

/**
 * Turns a native failure into an error that reads "Cannot <action>: ...". Other errors are returned
 * unchanged.
 */
export function systemError(
  thrown: unknown,
  action: string,
  code: RdmaErrorCode = 'ERR_RDMA_SYSTEM',
  hint?: string,
): Error {
  if (!isNativeError(thrown)) return thrown as Error;
  const { syscall, errno: number } = thrown;
  hint = hintFor(syscall, number, hint);
  if (number === errno.EOPNOTSUPP || number === errno.EPROTONOSUPPORT) {
    code = 'ERR_RDMA_UNSUPPORTED';
    hint = 'This device or its driver does not offer it.';
  }
  const message = `Cannot ${action}: ${syscall} failed with ${describeErrno(number)}.`;
  return new RdmaError(code, message, { errno: number, syscall, hint });
}

/**
 * Rethrows the error of a user's handler on the next tick. The error becomes an uncaught exception
 * without unwinding the library's loop.
 */
export function rethrowLater(error: unknown): void {
  nextTick(() => {
    throw error;
  });
}

export function ignore(): void {}
