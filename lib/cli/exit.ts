import { hasCode } from '../core/errors';
import { exitStatusFor } from '../lab/signals';

export const Exit = {
  success: 0,
  failure: 1,
  usage: 2,
  /** This machine cannot do RDMA at all. */
  noRdma: 3,
} as const;

/** A mistake on the command line. */
export class UsageError extends Error {}

export function exitStatusOf(error: unknown): number {
  if (error instanceof UsageError) return Exit.usage;
  return hasCode(error, 'ERR_RDMA_NO_DEVICE') ? Exit.noRdma : Exit.failure;
}

/** As if the signal had ended the process, which is how a shell tells an interruption. */
export function interruptedStatus({ reason }: AbortSignal): number {
  return exitStatusFor(reason as NodeJS.Signals);
}

/** A failure as `--json` gives it. */
export interface Failure {
  message: string;
  code?: string;
  reason?: string;
}

export function failureOf(error: unknown): Failure {
  const { message = String(error), code, reason } = error as Partial<Failure>;
  return { message, code, reason };
}
