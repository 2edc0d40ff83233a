/** Writes of no length, which the peer's device answers without its program knowing. */
import { ignore, RdmaError } from '../core/errors';
import type { AddressInfo } from '../core/ip';
import { Opcode } from '../verbs/completion';
import { Request } from '../verbs/ledger';
import { rejectingMisuse, submit } from '../verbs/operations';
import type { QueuePair } from '../verbs/queue-pair';
import { RemoteRegion } from '../verbs/remote-region';
import { extrasOf } from '../verbs/work-queue';
import { unansweredAttempts } from './tcp-stalls';

const NUDGE_DELAYS_MS = [250, 2000];
const MISSED_INTERVALS = 3;
const MIN_PATIENCE_MS = 3000;

/** An operation of no length touches no memory, so its address and key are not checked. */
const NOWHERE = new RemoteRegion({ address: 0n, length: 0, rkey: 0 });

const isSiw = (qp: QueuePair): boolean => qp.pd.context.memoryModel === 'siw';

/**
 * Settles with the answer or the failure, which the connection reports. It is no read, because siw
 * ends a connection that gets an empty one while it is sending.
 */
function postProbe(qp: QueuePair): Promise<void> {
  const request = Object.assign(new Request(), { opcode: Opcode.WRITE, remote: NOWHERE });
  extrasOf(request).isProbe = true;
  return rejectingMisuse(() => submit<void>(qp, request, undefined)).catch(ignore);
}

/**
 * siw starts to watch its socket only after its part of the handshake has gone out, and what comes
 * in between lies unread until more arrives. So more is sent. Returns the function that cancels it.
 */
export function nudgeSiwPeer(qp: QueuePair): () => void {
  if (!isSiw(qp)) return ignore;
  const { sends } = qp;
  const nudge = (): void => {
    if (sends.completions + sends.size > 0) void postProbe(qp);
  };
  const timers = NUDGE_DELAYS_MS.map((delay) => setTimeout(nudge, delay).unref());
  return () => timers.forEach(clearTimeout);
}

/**
 * Finds a silent peer, which no transport reports on an idle connection. Returns the function that
 * stops probing.
 */
export function keepAlive(
  qp: QueuePair,
  interval: number,
  localPort: number,
  remote: AddressInfo,
): () => void {
  const patience = Math.max(MISSED_INTERVALS * interval, MIN_PATIENCE_MS);
  let probedAt: number | undefined;
  let stall = { attempts: 0, since: 0 };
  let stopped = false;

  const giveUpIfSilent = (since: number): void => {
    if (stopped || performance.now() - since < patience) return;
    const message = `The peer has not answered a keep-alive probe for ${patience} ms.`;
    const hint = 'It is down or unreachable. Connect again.';
    qp.destroy(new RdmaError('ERR_RDMA_TIMEOUT', message, { hint }));
  };

  // siw completes a probe as soon as TCP has it, so only TCP knows whether it was answered.
  const askTcp = async (): Promise<void> => {
    const attempts = await unansweredAttempts(localPort, remote);
    const continues = stall.attempts > 0 && attempts >= stall.attempts;
    stall = { attempts, since: continues ? stall.since : performance.now() };
    if (attempts >= MISSED_INTERVALS) giveUpIfSilent(stall.since);
  };

  const check = (): void => {
    if (isSiw(qp)) void askTcp();
    if (probedAt !== undefined) {
      qp.poll(); // The answer may have come while the event loop was busy.
      if (qp.sends.probes > 0) giveUpIfSilent(probedAt);
    } else if (qp.sends.size === 0) {
      // An outstanding send tests the peer by itself, and may be waiting for it to post a receive.
      probedAt = performance.now();
      void postProbe(qp).then(() => (probedAt = undefined));
    }
  };

  const timer = setInterval(check, interval).unref();
  return () => {
    stopped = true;
    clearInterval(timer);
  };
}
