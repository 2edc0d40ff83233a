import { flag, options, text } from '../core/arguments';
import { listFolder } from '../core/sysfs';
import type { QueueMemoryEstimate } from '../drivers/memory-model';
import { memoryModelOf, queuePairMemory } from '../drivers/queue-memory';
import type { EstimateOptions } from './api';
import { CAPACITY_KEYS, checkCapacity, checkType } from './queues/settings';

/**
 * Estimates how many bytes of kernel memory one queue pair would take. The call opens no device.
 */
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
