import { estimateQueuePairMemory } from '../..';
import { hfi1Capabilities, TID_RDMA_CAPABILITY } from '../../drivers/queue-memory';
import { formatSize } from '../units';
import { asRoot, ok, type Verdict, warn, writeAsRoot } from './finding';

/** As deep as a Lustre server's, to show how the cost grows. */
const DEEP_QUEUE = 8448;

/** Undefined for a device that is not Omni-Path's hfi1. */
export function checkTidRdma(device: string, sysfs: string): Verdict | undefined {
  const usual = estimateQueuePairMemory({ device, sysfs });
  if (!usual.model.startsWith('hfi1')) return undefined;
  const deep = estimateQueuePairMemory({ device, sysfs, maxSendWr: DEEP_QUEUE });
  const cost =
    `${formatSize(usual.bytes)} of kernel memory at the default depth, ` +
    `and ${formatSize(deep.bytes)} at a depth of ${DEEP_QUEUE}`;
  if (usual.model === 'hfi1') return ok(`off: a queue pair takes ${cost}`);

  const takes = usual.model === 'hfi1-tid-rdma' ? 'can take' : 'takes';
  const mask = hfi1Capabilities(sysfs) & ~TID_RDMA_CAPABILITY;
  return warn(
    `TID RDMA is on, so each queue pair ${takes} ${cost}.`,
    [
      writeAsRoot(
        '/etc/modprobe.d/hfi1-tid-rdma.conf',
        `options hfi1 cap_mask=0x${mask.toString(16)}`,
      ),
      asRoot('modprobe -r hfi1'),
      asRoot('modprobe hfi1'),
    ],
    'Reloading hfi1 ends all its connections. To keep TID RDMA, keep maxSendWr low.',
  );
}
