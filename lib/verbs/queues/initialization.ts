/** Takes a new queue pair as far as it can go without a peer. */
import { native } from '../../core/native';
import { checkPartition } from '../device/partitions';
import type { QueuePair } from './queue-pair';
import type { QueuePairSettings } from './settings';

function moveToInit(qp: QueuePair, { pkeyIndex = 0, qkey }: QueuePairSettings): Promise<void> {
  checkPartition(qp.pd.context, qp.port, pkeyIndex);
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
