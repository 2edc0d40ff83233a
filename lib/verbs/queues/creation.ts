/** Creates a queue pair with all that it needs, or rolls everything back and names the step. */
import type { NativeCapacity } from '../../binding';
import { integer, wrongValue } from '../../core/arguments';
import { Charges } from '../../core/budget';
import { type CreationStep, hasCode, RdmaError } from '../../core/errors';
import { native } from '../../core/native';
import type { Resource } from '../../core/resource';
import { adviseOnDepth, queuePairMemory } from '../../drivers/queue-memory';
import { requireCapability } from '../device/capabilities';
import type { Context } from '../context';
import { checkGid, chooseGid } from '../device/path';
import { CompletionQueue } from './completion-queue';
import { initialize } from './initialization';
import { chargeQueue } from './queue-charges';
import { QueuePair } from './queue-pair';
import { needsGuardSlot } from './receive-pool';
import type { QueuePairSettings } from './settings';

export interface Placement {
  device: string;
  /** Gives a context on that device, where the settings bring none. */
  openContext: (device: string) => Context;
  port?: number;
  /** On RoCE, the IP address that datagrams come from. */
  sourceAddress?: string;
  /** Moves the new queue pair to INIT, where the connection manager has the attributes. */
  initialize?: (qp: { handle: number }) => Promise<void>;
}

type CompletionQueues = Record<'sendCq' | 'recvCq', CompletionQueue>;

export async function createQueuePair(
  settings: QueuePairSettings,
  placement: Placement,
): Promise<QueuePair> {
  const charges = new Charges();
  const created: Resource[] = [];
  let context: Context | undefined;
  let step: CreationStep = 'device';
  try {
    context =
      borrowedContext(settings, placement.device) ?? placement.openContext(placement.device);
    step = 'limits';
    checkDeviceLimits(context, settings.capacity);
    if (settings.type === 'uc') requireCapability(context, 'unreliableConnected');
    if (settings.type === 'ud') requireCapability(context, 'unreliableDatagram');
    const port = placement.port ?? choosePort(context, settings);
    step = 'budget';
    chargeBudget(charges, context, settings);

    step = 'protection domain';
    const pd = settings.pd ?? (await context.createDomainInBackground());
    const ownsDomain = pd !== settings.pd;
    if (ownsDomain) created.push(pd);

    step = 'completion queue';
    const { capacity, messages } = settings;
    const guardSlot = needsGuardSlot(context, messages, capacity.maxRecvWr, context.limits.maxQpWr);
    const queues = await completionQueues(context, settings, guardSlot, created);

    // Any of them may have been closed, or claimed by another queue pair, meanwhile.
    for (const parent of [pd, queues.sendCq, queues.recvCq, settings.srq]) {
      if (parent?.isOpen === false) throw parent.closedError();
    }
    checkRoom(queues, capacity);

    step = 'queue pair';
    const sourceGid = sourceGidOf(context, port, placement) ?? settings.sourceGid;
    const parts = { ...settings, ...queues, pd, ownsDomain, port, sourceGid, guardSlot, charges };
    const qp = new QueuePair(parts);
    created.push(qp);
    await qp.createOnDevice(settings.inlineIsDefault);

    step = 'init';
    await initialize(qp, settings, placement.initialize);
    qp.assertUsable();

    step = 'receive buffers';
    await qp.allocateReceiveMemory(messages);
    return qp;
  } catch (thrown) {
    const error = failedAt(step, thrown as Error, placement.device);
    for (const resource of created.reverse()) await resource.close();
    charges.refund();
    await context?.closeIfUnused();
    throw error;
  }
}

function sourceGidOf(
  context: Context,
  port: number,
  { sourceAddress }: Placement,
): string | undefined {
  if (sourceAddress === undefined || context.ports[port - 1].transport !== 'roce') return undefined;
  return checkGid('host', sourceAddress);
}

/** The context of whatever the caller supplied, which must all be on one, on the right device. */
function borrowedContext(settings: QueuePairSettings, device: string): Context | undefined {
  const borrowed = [settings.pd, settings.sendCq, settings.recvCq].filter((each) => !!each);
  for (const resource of borrowed) resource.assertUsable();
  settings.srq?.assertUsable();
  if (settings.srq !== undefined && settings.srq.pd !== settings.pd) {
    throw wrongValue('srq must belong to the protection domain of the queue pair.');
  }
  const context = borrowed.at(0)?.context;
  if (borrowed.some((resource) => resource.context !== context)) {
    throw wrongValue('pd, sendCq and recvCq must all come from one openDevice() context.');
  }
  if (context !== undefined && context.name !== device) {
    const message = `the pd or completion queue is on ${context.name}, not on this connection's device.`;
    throw refusal(message, 'Choose them by request.device, in a queuePair function.');
  }
  return context;
}

function refusal(message: string, hint: string): Error {
  return Object.assign(new Error(`${message} ${hint}`), { hint });
}

function checkDeviceLimits({ limits }: Context, capacity: NativeCapacity): void {
  const depth = Math.min(limits.maxQpWr, limits.maxCqe);
  const segments = Math.min(limits.maxSge, native().limits.maxSegments);
  const most = { maxSendWr: depth, maxRecvWr: depth, maxSendSge: segments, maxRecvSge: segments };
  for (const [key, limit] of Object.entries(most)) {
    const wanted = capacity[key as keyof typeof most];
    if (wanted <= limit) continue;
    throw refusal(`${key} is ${wanted}, and the device's limit is ${limit}.`, `Lower ${key}.`);
  }
}

/** For a queue pair that is joined by hand. */
function choosePort(context: Context, { port, sourceGid }: QueuePairSettings): number {
  const chosen = port ?? context.query().ports.find(({ state }) => state === 'active')?.port ?? 1;
  integer('port', chosen, 1, context.ports.length);
  if (sourceGid !== undefined) chooseGid(context.queryPort(chosen), sourceGid);
  return chosen;
}

function chargeBudget(charges: Charges, context: Context, settings: QueuePairSettings): void {
  const { capacity, sendCq, recvCq } = settings;
  const model = context.memoryModel;
  const costAtDepth = (depth: number): number => {
    const maxSendWr = Math.min(depth, capacity.maxSendWr);
    const maxRecvWr = Math.min(depth, capacity.maxRecvWr);
    const completionEntries = (sendCq ? 0 : maxSendWr) + (recvCq ? 0 : maxRecvWr);
    const reduced = { ...capacity, maxSendWr, maxRecvWr };
    return queuePairMemory(model, reduced, { reliable: settings.type === 'rc', completionEntries })
      .bytes;
  };
  const what = `a queue pair on ${context.name} with maxSendWr ${capacity.maxSendWr} and maxRecvWr ${capacity.maxRecvWr}`;
  charges.add('queuePairs', 1, what);
  chargeQueue(charges, context, costAtDepth(Infinity), what, (left) =>
    adviseOnDepth(model, (depth) => costAtDepth(depth) <= left),
  );
}

async function completionQueues(
  context: Context,
  { capacity, polling, ...given }: QueuePairSettings,
  guardSlot: boolean,
  created: Resource[],
): Promise<CompletionQueues> {
  const { maxSendWr, maxRecvWr } = capacity;
  const create = async (entries: number): Promise<CompletionQueue> => {
    const cq = await CompletionQueue.createOwn(context, entries, Number(guardSlot), polling);
    created.push(cq);
    return cq;
  };
  const oneServesBoth =
    !given.sendCq && !given.recvCq && maxSendWr + maxRecvWr <= context.limits.maxCqe;
  const sendCq = given.sendCq ?? (await create(maxSendWr + (oneServesBoth ? maxRecvWr : 0)));
  const recvCq = given.recvCq ?? (oneServesBoth ? sendCq : await create(maxRecvWr));
  return { sendCq, recvCq };
}

function checkRoom(
  { sendCq, recvCq }: CompletionQueues,
  { maxSendWr, maxRecvWr }: NativeCapacity,
): void {
  for (const cq of [sendCq, recvCq]) {
    const needed = (cq === sendCq ? maxSendWr : 0) + (cq === recvCq ? maxRecvWr : 0);
    if (needed <= cq.available) continue;
    throw refusal(
      `it needs ${needed} completion queue entries, and ${cq.available} of ${cq.entries} are free.`,
      'Give the shared queue more entries, or lower maxSendWr and maxRecvWr.',
    );
  }
}

/** Refusals that have a code of their own keep it. The rest become ERR_RDMA_QP_CREATE. */
function failedAt(step: CreationStep, cause: Error, device: string): Error {
  if (cause instanceof TypeError || cause instanceof RangeError) return cause;
  const general = hasCode(cause, 'ERR_RDMA_SYSTEM') || hasCode(cause, 'ERR_RDMA_QUEUE_FULL');
  const prefix = `Cannot create a queue pair on ${device}, at the step "${step}":`;
  const { code, syscall, hint, reason } = cause as RdmaError;
  const ownCode = cause instanceof RdmaError && !general ? code : 'ERR_RDMA_QP_CREATE';
  const message = hint ? cause.message.slice(0, -hint.length - 1) : cause.message;
  const details = {
    step,
    errno: (cause as RdmaError).errno,
    syscall,
    hint,
    reason,
    cause: cause.cause,
  };
  return new RdmaError(ownCode, `${prefix} ${message}`, details);
}
