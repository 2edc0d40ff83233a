import { RdmaError } from '..';
import { after, onAbort } from '../core/waiting';
import { closedError } from './errors';
import type { Session } from './session';

/** Starts a session, and waits until both sides have greeted. If that fails, its link is closed. */
export async function greet(session: Session, timeout: number, signal: AbortSignal): Promise<void> {
  const giveUp = (error: Error): unknown => session.isReady || session.destroy(error);
  const cancelTimer = after(timeout, () =>
    giveUp((session.isAwaitingAdmission ? noDecision : noGreeting)(timeout)),
  );
  const unwatch = onAbort(signal, giveUp);
  if (signal.aborted) giveUp(closedError());
  try {
    await session.start();
  } catch (error) {
    await session.closed;
    throw error;
  } finally {
    cancelTimer();
    unwatch();
  }
}

function noGreeting(timeout: number): RdmaError {
  return new RdmaError('ERR_RDMA_TIMEOUT', `The peer sent no greeting within ${timeout} ms.`, {
    hint: 'Check that it is a node-rdma channel, or raise timeout.',
  });
}

function noDecision(timeout: number): RdmaError {
  return new RdmaError('ERR_RDMA_TIMEOUT', `admit had not decided after ${timeout} ms.`, {
    hint: "Decide sooner, or raise the server's timeout.",
  });
}
