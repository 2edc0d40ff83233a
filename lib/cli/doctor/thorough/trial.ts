/** What one self-check works with: a port, and all that it opens there. */
import { randomFillSync } from 'node:crypto';
import {
  type Access,
  type Capabilities,
  type Connection,
  type Context,
  type MemoryRegion,
  type MemorySlice,
  openDevice,
  type ProtectionDomain,
  type QueuePair,
  type QueuePairOptions,
  type QueuePairType,
} from '../../..';
import { isLinkLocal } from '../../../core/ip';
import { connectToSelf, type Ends, joinByHand, type SelfConnection } from '../self-connection';

export interface Target {
  device: string;
  port: number;
  /** Those that lead to the port. Without any, queue pairs are joined by hand. */
  addresses: string[];
}

/** Resolves to what it has shown, and rejects if the device fails it. */
export type SelfCheck = (trial: Trial) => Promise<string>;

/** Thrown by a check that the device does not offer, or that this machine cannot try. */
export class NotTried extends Error {}

export const READ_WRITE = { remoteRead: true, remoteWrite: true };

const MOST_ADDRESSES = 8;

export class Trial {
  readonly target: Target;
  readonly context: Context;
  /** A domain for each end, so that a key which is used at the wrong end fails. */
  readonly domains: Ends<ProtectionDomain>;
  readonly queuePairs: QueuePair[] = [];

  readonly #cleanups: (() => unknown)[] = [];

  constructor(target: Target) {
    this.target = target;
    this.context = openDevice(target.device);
    const [near, far] = [1, 2].map(() => this.context.createProtectionDomain());
    this.domains = { near, far };
  }

  /** Link-local addresses count only where there are no others. */
  get hosts(): string[] {
    const { addresses } = this.target;
    if (addresses.length === 0) throw new NotTried('it needs an IP address');
    const routable = addresses.filter((address) => !isLinkLocal(address));
    return (routable.length > 0 ? routable : addresses).slice(0, MOST_ADDRESSES);
  }

  get host(): string {
    return this.hosts[0];
  }

  need(capability: keyof Capabilities): void {
    if (this.context.capabilities[capability]) return;
    throw new NotTried(`the device does not report ${capability}`);
  }

  afterwards(cleanup: () => unknown): void {
    this.#cleanups.push(cleanup);
  }

  own<T extends { close(): Promise<void> }>(resource: T): T {
    this.afterwards(() => resource.close());
    return resource;
  }

  async connection(
    options: Partial<SelfConnection> = {},
    host = this.host,
  ): Promise<Ends<Connection>> {
    const ends = await connectToSelf(this.target.device, host, {
      ...options,
      near: { ...options.near, pd: this.domains.near },
      far: { ...options.far, pd: this.domains.far },
    });
    this.queuePairs.push(ends.near.qp, ends.far.qp);
    return ends;
  }

  async joined(
    type: QueuePairType,
    options: Partial<Ends<QueuePairOptions>> = {},
  ): Promise<Ends<QueuePair>> {
    const create = (end: 'near' | 'far'): Promise<QueuePair> =>
      this.domains[end].createQueuePair({ ...options[end], type, port: this.target.port });
    const ends = { near: await create('near'), far: await create('far') };
    this.queuePairs.push(ends.near, ends.far);
    await joinByHand(ends);
    return ends;
  }

  /** Two reliable queue pairs, connected in whichever way the port allows. */
  async pair(options: Partial<Ends<QueuePairOptions>> = {}): Promise<Ends<QueuePair>> {
    if (this.target.addresses.length === 0) return this.joined('rc', options);
    const { near, far } = await this.connection(options);
    return { near: near.qp, far: far.qp };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all(this.#cleanups.map((cleanup) => cleanup()));
    await this.context.close({ timeout: 0 });
  }
}

export function randomRegion(pd: ProtectionDomain, bytes: number, access?: Access): MemoryRegion {
  const region = pd.allocate(bytes, access);
  randomFillSync(region.buffer);
  return region;
}

export function verify(condition: boolean, fault: string): asserts condition {
  if (!condition) throw new Error(fault);
}

export function verifyBytes(what: string, arrived: Buffer, sent: Buffer): void {
  verify(
    arrived.length === sent.length,
    `${what} delivered ${arrived.length} of ${sent.length} bytes.`,
  );
  verify(arrived.equals(sent), `${what} delivered wrong bytes.`);
}

export function verifyUntouched(what: string, { buffer }: MemorySlice): void {
  verify(
    buffer.equals(Buffer.alloc(buffer.length)),
    `${what} changed bytes that were not its own.`,
  );
}

/** Gives the error that `operation` must fail with. */
export async function refusalOf(what: string, operation: Promise<unknown>): Promise<unknown> {
  const [outcome] = await Promise.allSettled([operation]);
  verify(outcome.status === 'rejected', `${what} succeeded.`);
  return outcome.reason;
}

/** Resolves once earlier writes are in the peer's memory, which their completions need not mean. */
export async function writesPlaced({ near, far }: Ends<QueuePair>): Promise<void> {
  await using sink = far.pd.allocate(1);
  await Promise.all([far.recv(sink), near.send(Buffer.of(1))]);
}
