/** Takes a new queue pair as far as it can go without a peer. */
import { outOfRange } from '../../core/arguments';
import { native } from '../../core/native';
import type { QueuePair } from './queue-pair';
import type { QueuePairSettings } from './settings';

/** The top bit of a key only says whether the port is a full member of the partition. */
const isPartitionKey = (pkey = 0): boolean => (pkey & 0x7fff) !== 0;

/** A device accepts an empty entry of its table, and then every packet is dropped. */
export function checkPartition(
  { pd: { context }, port }: Pick<QueuePair, 'pd' | 'port'>,
  pkeyIndex: number | undefined,
): void {
  if (pkeyIndex === undefined || pkeyIndex === 0) return;
  const pkeys = context.queryPkeys(port);
  if (isPartitionKey(pkeys[pkeyIndex])) return;
  const entries = pkeys.flatMap((pkey, index) =>
    isPartitionKey(pkey) ? `0x${pkey.toString(16).padStart(4, '0')} at ${index}` : [],
  );
  throw outOfRange(
    `pkeyIndex is ${pkeyIndex}, and port ${port} of ${context.name} has no partition key there. It has ${entries.join(', ') || 'none'}.`,
  );
}

function moveToInit(qp: QueuePair, { pkeyIndex = 0, qkey }: QueuePairSettings): Promise<void> {
  checkPartition(qp, pkeyIndex);
  const { qpState, access } = native();
  const reads = qp.type === 'rc' ? access.remoteRead | access.remoteAtomic : 0;
  const ofType = qp.type === 'ud' ? { qkey } : { access: access.remoteWrite | reads };
  const init = { state: qpState.init, port: qp.port, pkeyIndex, ...ofType };
  return qp.serially(() => qp.modifyNatively(init));
}

/** `toInit` makes the first move where the connection manager has the attributes for it. */
export async function initialize(
  qp: QueuePair,
  settings: QueuePairSettings,
  toInit?: (qp: QueuePair) => Promise<void>,
): Promise<void> {
  await (toInit?.(qp) ?? moveToInit(qp, settings));
  if (qp.type !== 'ud') return;
  const { qpState } = native();
  await qp.serially(async () => {
    await qp.modifyNatively({ state: qpState.rtr });
    await qp.modifyNatively({ state: qpState.rts, sendPsn: 0 });
    qp.advanceTo('connected');
  });
}
