import { flag, options, text } from '../core/arguments';
import { memoryModelOf, type QueueMemoryEstimate, queuePairMemory } from '../core/queue-memory';
import { listFolder } from '../core/sysfs';
import {
  type Capacity,
  CAPACITY_KEYS,
  checkCapacity,
  checkType,
  type QueuePairType,
} from './queue-pair-options';

export interface EstimateOptions extends Partial<Capacity> {
  /** Default: the machine's first. A device that is unknown gets the default model. */
  device?: string;
  type?: QueuePairType;
  /** Leaves the completion queue out. */
  sharedCq?: boolean;
  /** Where sysfs is mounted, or a copy of another machine's. Default `/sys`. */
  sysfs?: string;
  /** The kernel release, which tells older hfi1 drivers from current ones. Default: this one. */
  kernel?: string;
}

/** The kernel memory that one queue pair would take. It opens no device. */
export function estimateQueuePairMemory(estimateOptions?: EstimateOptions): QueueMemoryEstimate {
  const given = options('options', estimateOptions, [
    ...CAPACITY_KEYS,
    ...(['device', 'type', 'sharedCq', 'sysfs', 'kernel'] as const),
  ]);
  const capacity = checkCapacity(given);
  const sysfs = text('sysfs', given.sysfs ?? '/sys');
  const device = given.device ?? listFolder(`${sysfs}/class/infiniband`).at(0) ?? 'none';
  const kernel = given.kernel === undefined ? undefined : text('kernel', given.kernel);
  return queuePairMemory(memoryModelOf(text('device', device), sysfs, kernel), capacity, {
    reliable: checkType(given.type) === 'rc',
    completionEntries: flag('sharedCq', given.sharedCq)
      ? 0
      : capacity.maxSendWr + capacity.maxRecvWr,
  });
}
