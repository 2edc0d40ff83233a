import type { CmEvent } from '../../binding';
import type { AddressInfo } from '../../core/ip';
import { Resource } from '../../core/resource';
import { bindIds } from '../bind';
import type { CmId } from '../cm-id';
import type { Binding } from './messages';

/** Requests that may wait for a worker that is free. Further ones are rejected. */
const MAX_WAITING = 4096;

export interface Request {
  id: CmId;
  event: CmEvent;
}

/** One listener of one worker. */
export interface Member {
  offer(request: Request, isLastResort: boolean): void;
  onFailure(error: Error): void;
}

const listeners = new Map<string, Promise<ClusterListener>>();

/** A port of the primary. It offers each request to the worker that has been free for longest. */
export class ClusterListener extends Resource {
  readonly address: AddressInfo;

  readonly #key: string;
  readonly #members = new Set<Member>();
  readonly #free = new Set<Member>();
  /** The members that have declined, and whether each would have clients wait for room. */
  readonly #full = new Map<Member, boolean>();
  readonly #waiting: Request[] = [];

  /** Opens the port, unless another worker has. The member is not free until it says so. */
  static async join(member: Member, where: Binding, index: number): Promise<ClusterListener> {
    const key = JSON.stringify([where.host, where.port, index]);
    for (;;) {
      if (!listeners.has(key)) {
        const opening = bindIds(
          { ...where, signal: undefined },
          (ids) => new ClusterListener(key, ids),
        );
        listeners.set(key, opening);
        opening.catch(() => listeners.delete(key));
      }
      const listener = await listeners.get(key)!;
      if (listener.isOpen) return (listener.#members.add(member), listener);
      await listener.closed;
    }
  }

  private constructor(key: string, ids: CmId[]) {
    const { localAddress } = ids.at(-1)!;
    super('cluster port', ids);
    this.#key = key;
    this.address = localAddress;
    for (const listening of ids) {
      listening.closeWhenUnused();
      listening.onRequest = (event, id) => {
        if (!this.isOpen || this.#waiting.length >= MAX_WAITING) return id.destroy();
        this.#waiting.push({ id, event });
        this.#deal();
      };
    }
  }

  onFree(member: Member): void {
    this.#full.delete(member);
    if (this.#members.has(member)) this.#free.add(member);
    this.#deal();
  }

  onFull(member: Member, makesClientsWait: boolean): void {
    this.#full.set(member, makesClientsWait);
  }

  /** Takes back a request whose worker is full, or has closed or died without taking it. */
  giveBack(request: Request): void {
    if (!this.isOpen) return request.id.destroy();
    this.#waiting.unshift(request);
    this.#deal();
  }

  /** The port closes with its last member. */
  async leave(member: Member): Promise<void> {
    this.#members.delete(member);
    this.#free.delete(member);
    this.#full.delete(member);
    if (this.#members.size === 0) await this.close();
    else this.#deal();
  }

  #lastResort(): Member | undefined {
    if (this.#full.size < this.#members.size) return undefined;
    return [...this.#full].find(([, makesClientsWait]) => !makesClientsWait)?.[0];
  }

  #deal(): void {
    while (this.isOpen && this.#waiting.length > 0) {
      const [member = this.#lastResort()] = this.#free;
      if (member === undefined) return;
      const request = this.#waiting.shift()!;
      if (!request.id.isOpen) continue;
      const isLastResort = this.#full.delete(member);
      this.#free.delete(member);
      member.offer(request, isLastResort);
    }
  }

  protected override windDown(): void {
    for (const { id } of this.#waiting.splice(0)) id.destroy();
    for (const member of this.#members) member.onFailure(this.failure ?? this.closedError());
    void this.closed.then(() => listeners.delete(this.#key));
  }
}
