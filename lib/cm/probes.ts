/** Operations of no length, which the peer's device answers without its program knowing. */
import { ignore, RdmaError } from '../core/errors';
import { Opcode } from '../verbs/completion';
import { Request } from '../verbs/ledger';
import { rejectingMisuse, submit } from '../verbs/operations';
import type { QueuePair } from '../verbs/queue-pair';
import { RemoteRegion } from '../verbs/remote-region';
import { extrasOf } from '../verbs/work-queue';

const NUDGE_DELAYS_MS = [250, 2000];
const MISSED_INTERVALS = 3;
const MIN_PATIENCE_MS = 3000;

/** An operation of no length touches no memory, so its address and key are not checked. */
const NOWHERE = new RemoteRegion({ address: 0n, length: 0, rkey: 0 });

/** Settles with the answer or the failure, which the connection reports. */
function postProbe(qp: QueuePair, opcode: number): Promise<void> {
  const request = Object.assign(new Request(), { opcode, remote: NOWHERE });
  extrasOf(request).isProbe = true;
  return rejectingMisuse(() => submit<void>(qp, request, undefined)).catch(ignore);
}

/**
 * siw starts to watch its socket only after its part of the handshake has gone out, and what comes
 * in between lies unread until more arrives. So more is sent. Returns the function that cancels it.
 */
export function nudgeSiwPeer(qp: QueuePair): () => void {
  const { sends } = qp;
  const nudge = (): void => {
    if (sends.completions + sends.size > 0) void postProbe(qp, Opcode.WRITE);
  };
  const timers = NUDGE_DELAYS_MS.map((delay) => setTimeout(nudge, delay).unref());
  return () => timers.forEach(clearTimeout);
}

/**
 * Finds a silent peer, which no transport reports on an idle connection. Returns the function that
 * stops probing.
 */
export function keepAlive(qp: QueuePair, interval: number): () => void {
  const { sends } = qp;
  const iwarp = qp.pd.context.transport === 'iwarp';
  const patience = Math.max(MISSED_INTERVALS * interval, MIN_PATIENCE_MS);
  let probe: { completions: number; turnAt: number; since: number } | undefined;

  const sendProbe = (): void => {
    const { completions, size } = sends;
    probe = { completions, turnAt: completions + size, since: performance.now() };
    // On iWARP a write completes as soon as TCP has it, so only a read proves anything.
    const opcode = qp.operands.initiatorDepth > 0 ? Opcode.READ : Opcode.WRITE;
    void postProbe(qp, opcode).then(() => (probe = undefined));
  };

  const check = (): void => {
    if (probe === undefined) {
      // Elsewhere than on iWARP, an outstanding send fails by itself if the peer is gone, and a
      // probe behind it could be waiting for a live peer to post a receive.
      if (iwarp || sends.size === 0) sendProbe();
      return;
    }
    qp.poll(); // The answer may have come while the event loop was busy.
    // Work ahead of the probe may take its time. Later work, which siw completes first, proves nothing.
    const completions = Math.min(sends.completions, probe.turnAt);
    if (completions !== probe.completions) {
      probe = { ...probe, completions, since: performance.now() };
    } else if (sends.size > 0 && performance.now() - probe.since >= patience) {
      const message = `The peer has not answered a keep-alive probe for ${patience} ms.`;
      const hint = 'It is down or unreachable. Connect again.';
      qp.destroy(new RdmaError('ERR_RDMA_TIMEOUT', message, { hint }));
    }
  };

  const timer = setInterval(check, interval).unref();
  return () => clearInterval(timer);
}
