/** Models of the memory that queues take. Unless the driver pins it, no process limit sees it. */
import { release } from 'node:os';
import type { NativeCapacity } from '../binding';
import { pageSize } from '../core/page-size';
import { readText } from '../core/sysfs';
import { driverOf } from './driver';
import type { MemoryModel, QueueMemoryEstimate } from './memory-model';

/** The driver's own state of a queue pair, which comes from a slab whatever the page size. */
const QUEUE_PAIR_STATE = 4096;
const SGE = 16;
export const TID_RDMA_CAPABILITY = 1n << 5n;
/** The sizes of rvt_swqe and rvt_sge, in Linux's include/rdma. */
const HFI1_SEND = 112;
const HFI1_SEND_SGE = 32;
/** TID RDMA adds an hfi1_swqe_priv to each send slot, from the slab of this size. */
const HFI1_TID_REQUEST = 256;
const HFI1_RESERVED_SLOTS = 2;
/** TID RDMA also has flows for 25 slots of acknowledgements. */
const HFI1_EXTRA_SLOTS = HFI1_RESERVED_SLOTS + 25;
const HFI1_FLOWS_PER_SLOT = 8;
const HFI1_PREALLOCATED_FLOW = 512 + 1024 + 1024 + 256;
const HFI1_FLOW_ARRAY = 1024;
/** Current drivers take this for each slot that has a large read or write in flight. */
const HFI1_FLOWS_ON_DEMAND = 16384;

const powerOfTwo = (value: number): number => 2 ** Math.ceil(Math.log2(Math.max(value, 1)));
/** Each ring is mapped by itself, and so takes whole pages. */
const pages = (bytes: number): number => Math.ceil(bytes / pageSize()) * pageSize();
/** A header precedes the slots, and one slot is always left empty. */
const rxeRing = (depth: number, entry: number): number =>
  pages(384 + powerOfTwo(depth + 1) * powerOfTwo(entry));

export function hfi1Capabilities(sysfs: string): bigint {
  const mask = /^(?:0x)?([\da-f]+)$/i.exec(
    readText(`${sysfs}/module/hfi1/parameters/cap_mask`) ?? '',
  );
  return BigInt(`0x${mask?.[1] ?? 0}`);
}

function hfi1Model(sysfs: string, kernel: string): MemoryModel {
  if ((hfi1Capabilities(sysfs) & TID_RDMA_CAPABILITY) === 0n) return 'hfi1';
  // Only the in-tree drivers of Linux 6.1 and later are known not to preallocate.
  const [major, minor] = kernel.split('.').map((part) => parseInt(part, 10));
  const outOfTree = readText(`${sysfs}/module/hfi1/taint`)?.includes('O');
  const current = !outOfTree && (major > 6 || (major === 6 && minor >= 1));
  return current ? 'hfi1-tid-rdma' : 'hfi1-tid-rdma-preallocated';
}

export function memoryModelOf(device: string, sysfs = '/sys', kernel = release()): MemoryModel {
  const driver = driverOf(device, sysfs);
  if (driver === 'hfi1') return hfi1Model(sysfs, kernel);
  return driver === 'rxe' || driver === 'siw' ? driver : 'default';
}

export function completionQueueBytes(model: MemoryModel, entries: number): number {
  if (model === 'rxe') return rxeRing(entries, 72);
  if (model.startsWith('hfi1')) return pages((entries + 1) * 48);
  return pages(powerOfTwo(entries + (model === 'siw' ? 0 : 1)) * (model === 'siw' ? 32 : 64));
}

export function receiveQueueBytes(model: MemoryModel, depth: number, segments: number): number {
  if (model === 'rxe') return rxeRing(depth, 40 + SGE * segments);
  if (model.startsWith('hfi1')) return pages((depth + 1) * (SGE + SGE * segments));
  return pages(powerOfTwo(depth) * (model === 'siw' ? 112 : powerOfTwo(SGE + SGE * segments)));
}

function sendQueueBytes(model: MemoryModel, capacity: NativeCapacity): number {
  const { maxSendWr: depth, maxSendSge, maxInlineData } = capacity;
  const payload = Math.max(SGE * maxSendSge, maxInlineData);
  if (model === 'rxe') return rxeRing(depth, 208 + payload);
  if (model === 'siw') return pages(powerOfTwo(depth) * 120);
  if (model === 'default') return pages(powerOfTwo(depth) * powerOfTwo(64 + payload));
  return pages((depth + HFI1_RESERVED_SLOTS) * (HFI1_SEND + HFI1_SEND_SGE * maxSendSge));
}

export function queuePairMemory(
  model: MemoryModel,
  capacity: NativeCapacity,
  { reliable, completionEntries }: { reliable: boolean; completionEntries: number },
): QueueMemoryEstimate {
  const tidSlots = reliable ? capacity.maxSendWr + HFI1_EXTRA_SLOTS : 0;
  const preallocates = model === 'hfi1-tid-rdma-preallocated';
  const tidPerSlot = preallocates
    ? HFI1_FLOWS_PER_SLOT * HFI1_PREALLOCATED_FLOW
    : model === 'hfi1-tid-rdma'
      ? HFI1_FLOWS_ON_DEMAND
      : 0;
  const parts = {
    queues:
      QUEUE_PAIR_STATE +
      (tidPerSlot > 0 ? tidSlots * HFI1_TID_REQUEST : 0) +
      sendQueueBytes(model, capacity) +
      receiveQueueBytes(model, capacity.maxRecvWr, capacity.maxRecvSge),
    completionQueue: completionEntries > 0 ? completionQueueBytes(model, completionEntries) : 0,
    tidRdma: tidSlots * tidPerSlot,
    tidRdmaFlowArrays: preallocates ? tidSlots * HFI1_FLOW_ARRAY : 0,
  };
  return { bytes: Object.values(parts).reduce((sum, part) => sum + part), model, parts };
}

/** What to change so that a queue pair fits the budget. */
export function adviseOnDepth(model: MemoryModel, fits: (depth: number) => boolean): string {
  let depth = 0;
  for (let bit = 2 ** 30; bit >= 1; bit /= 2) if (fits(depth + bit)) depth += bit;
  const advice =
    depth > 0
      ? `Lower maxSendWr and maxRecvWr to ${depth} or less, which would fit`
      : 'No depth would fit. Close what is unused';
  return model.startsWith('hfi1-tid-rdma')
    ? `${advice}, or turn TID RDMA off (clear bit 0x20 of hfi1's cap_mask)`
    : advice;
}
