/**
 * Notices a lack of file descriptors. The C libraries report one as a missing library, device,
 * route or interface, so a diagnosis of that kind asks here first.
 */
import { closeSync, openSync } from 'node:fs';
import { devNull } from 'node:os';
import { describeErrno, errno, RdmaError, shortageHint } from './errors';

/** The most that rdma-core has open at once while it lists devices or opens one. */
const DESCRIPTORS_FOR_DEVICES = 4;

export function shortageError(action: string, code: number, cause?: unknown): RdmaError {
  return new RdmaError('ERR_RDMA_SYSTEM', `Cannot ${action}: ${describeErrno(code)}.`, {
    errno: code,
    hint: shortageHint(code),
    cause,
  });
}

/** Tries to open `needed` descriptors. Undefined if the process has that many to spare. */
export function descriptorShortage(
  action: string,
  needed = DESCRIPTORS_FOR_DEVICES,
): RdmaError | undefined {
  const opened: number[] = [];
  try {
    while (opened.length < needed) opened.push(openSync(devNull, 'r'));
    return undefined;
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    const isShortage = code === 'EMFILE' || code === 'ENFILE' || code === 'ENOMEM';
    return isShortage ? shortageError(action, errno[code]) : undefined;
  } finally {
    for (const descriptor of opened) closeSync(descriptor);
  }
}
