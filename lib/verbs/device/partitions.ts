import { outOfRange } from '../../core/arguments';
import type { Context } from '../api';

/** The top bit of a key only says whether the port is a full member of the partition. */
const isPartitionKey = (pkey = 0): boolean => (pkey & 0x7fff) !== 0;

/** A device accepts an empty entry of its table, and then every packet is dropped. */
export function checkPartition(
  context: Pick<Context, 'name' | 'queryPkeys'>,
  port: number,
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
