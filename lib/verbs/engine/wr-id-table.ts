/**
 * Maps the slot in a `wr_id` to a send queue, or to one receive. The number beside the slot
 * continues from the slot's earlier holder, so a completion that outlives its queue pair matches
 * nothing.
 */
import type { Completion } from './completion';
import { type ReceiveOwner, ReceiveState, ReceiveWork } from './receive-work';

export interface SendCompleter {
  /** Completes `count` successful operations with consecutive sequence numbers. */
  complete(sequence: number, count: number): void;
  fail(sequence: number, completion: Completion): void;
}

interface Vacancy {
  slot: number;
  /** A send queue's next sequence number, or a receive's last generation. */
  number: number;
}

const sendQueues: (SendCompleter | undefined)[] = [];
const receives: (ReceiveWork | undefined)[] = [];
const vacantSendSlots: Vacancy[] = [];
const vacantReceiveSlots: Vacancy[] = [];

export function addSendQueue(queue: SendCompleter): Vacancy {
  const vacancy = vacantSendSlots.pop() ?? { slot: sendQueues.length, number: 0 };
  sendQueues[vacancy.slot] = queue;
  return vacancy;
}

export function removeSendQueue(slot: number, nextSequence: number): void {
  sendQueues[slot] = undefined;
  vacantSendSlots.push({ slot, number: nextSequence });
}

export function findSendQueue(slot: number): SendCompleter | undefined {
  return slot < sendQueues.length ? sendQueues[slot] : undefined;
}

export function createReceive(queue: ReceiveOwner): ReceiveWork {
  const { slot, number } = vacantReceiveSlots.pop() ?? { slot: receives.length, number: 0 };
  return (receives[slot] = new ReceiveWork(queue, slot, number));
}

export function discardReceive({ slot, generation }: ReceiveWork): void {
  receives[slot] = undefined;
  vacantReceiveSlots.push({ slot, number: generation });
}

export function findPostedReceive(slot: number, generation: number): ReceiveWork | undefined {
  const work = slot < receives.length ? receives[slot] : undefined;
  return work !== undefined && work.generation === generation && work.state === ReceiveState.Posted
    ? work
    : undefined;
}
