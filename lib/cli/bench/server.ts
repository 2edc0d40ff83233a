import { type Connection, type MemoryRegion, Status } from '../..';
import { hasCode, ignore } from '../../core/errors';
import { plural } from '../../core/format';
import { isOpen } from '../peer';
import type { Accept, Service } from '../serve';
import { formatDuration } from '../units';
import { encodeGrant, judgePlan, type Plan, RECEIPT_BYTES, Refusal } from './protocol';

export interface Limits {
  maxSize: number;
  /** In milliseconds. */
  maxTime: number;
  /** In microseconds. */
  spin: number;
}

const RECEIVE = 0;
const RECEIPT = 1;

/**
 * Keeps `depth` receives posted, all on the one region. A receipt tells the client that they are
 * posted again, since on iWARP a send that finds none ends the connection. While one receipt is on
 * its way, the next collects what arrives.
 */
function receiveSends({ qp, pd }: Connection, region: MemoryRegion, depth: number): void {
  const receipt = pd.allocate(RECEIPT_BYTES);
  let unreported = 0;
  let reporting = false;
  const report = (): void => {
    if (reporting || unreported === 0) return;
    receipt.buffer.writeUInt32BE(unreported);
    reporting = qp.postSend(RECEIPT, receipt, 0, RECEIPT_BYTES);
    if (reporting) unreported = 0;
  };
  qp.onDrain = report;
  qp.onCompletion = (id, status) => {
    if (status !== Status.SUCCESS) return;
    if (id === RECEIPT) reporting = false;
    else if (qp.postRecv(RECEIVE, region, 0, region.length)) unreported++;
    report();
  };
  for (let i = 0; i < depth; i++) qp.postRecv(RECEIVE, region, 0, region.length);
}

async function refuse(
  conn: Connection,
  refusal: Refusal,
  logged: unknown = refusal,
): Promise<never> {
  await conn.reject({ privateData: refusal.toBytes() }).catch(ignore);
  throw logged;
}

async function host(
  conn: Connection,
  plan: Plan,
  maxTime: number,
  accept: Accept,
): Promise<string> {
  const region = await conn.pd
    .allocateAsync(plan.size, { remoteRead: true, remoteWrite: true })
    .catch((error: unknown) => refuse(conn, new Refusal('memory', plan.size), error));
  receiveSends(conn, region, plan.depth);
  await accept(encodeGrant(region.remote));

  const start = performance.now();
  const overstayed = new Error(`It stayed past --max-time, ${formatDuration(maxTime)}.`);
  const deadline = setTimeout(() => conn.destroy(overstayed), maxTime);
  const failure = await conn.closed;
  clearTimeout(deadline);
  // A client may leave on its last receipt, before its device has acknowledged it.
  if (failure !== undefined && !hasCode(failure, 'ERR_RDMA_DISCONNECTED')) throw failure;
  const stay = formatDuration(performance.now() - start);
  const sends = conn.stats().receiveCompletions;
  return sends > 0 ? `${stay} and ${plural(sends, 'send')}` : stay;
}

/** It serves one client at a time, since a second would spoil the figures of both. */
export function benchService({ maxSize, maxTime, spin }: Limits): Service {
  const judge = (request: { privateData: Buffer }): Plan | Refusal =>
    judgePlan(request.privateData, { size: maxSize, seconds: Math.floor(maxTime / 1000) });
  let current: Connection | undefined;
  return {
    queuePair(request) {
      const plan = judge(request);
      return { maxSendWr: 1, maxRecvWr: plan instanceof Refusal ? 1 : plan.depth, spin };
    },
    async serve(conn, accept) {
      const plan = judge(conn);
      if (plan instanceof Refusal) return refuse(conn, plan);
      if (current !== undefined && isOpen(current)) return refuse(conn, new Refusal('busy'));
      current = conn;
      return host(conn, plan, maxTime, accept);
    },
  };
}
