/** A worker's stand-ins for the ids and ports that the primary holds. */
import { Socket } from 'node:net';
import type { CmEvent, Handle } from '../../binding';
import { sendToPrimary } from '../../core/cluster';
import { hasCode, ignore, RdmaError, systemError } from '../../core/errors';
import type { AddressInfo } from '../../core/ip';
import { native } from '../../core/native';
import { Resource } from '../../core/resource';
import { abortable, Deferred } from '../../core/waiting';
import type { BindOptions } from '../bind';
import { CmId, type IdCalls, type RequestSource } from '../cm-id';
import { PortShare } from '../port-share';
import {
  type Binding,
  type Call,
  type Calls,
  converse,
  type Description,
  type Notice,
  type Offer,
  unpackError,
} from './messages';

let current: Primary | undefined;
let lastSource = 0;

/** The link to the primary, which replaces an event channel. It closes with its last id or source. */
class Primary extends Resource {
  readonly ids = new Map<Handle, CmId>();
  readonly sources = new Map<number, ClusterSource>();
  readonly calls: IdCalls = {
    describeCmId: (id) => this.#descriptions.get(id)!,
    transition: async (id, qp, ...changes) => {
      const plans = await Promise.all(
        changes.map(({ state }) => this.ask('planTransition', id, state!)),
      );
      for (const [i, plan] of plans.entries()) await native().applyTransition(qp, plan, changes[i]);
    },
    accept: (id, handshake) => this.ask('accept', id, handshake),
    reject: (id, handshake) => this.ask('reject', id, handshake),
    notifyEstablished: (id) => this.ask('notifyEstablished', id),
    disconnect: (id) => this.ask('disconnect', id),
    interruptConnect: ignore,
    release: (id) => {
      this.#descriptions.delete(id);
      return this.ask('release', id).catch(ignore);
    },
  };

  readonly #socket: Socket;
  readonly #send: (call: Call) => void;
  readonly #descriptions = new Map<Handle, Description>();
  readonly #unanswered = new Map<number, Deferred<unknown>>();
  #lastSequence = 0;

  constructor([own, other]: [number, number]) {
    super('link to the primary', []);
    this.closeWhenUnused();
    const socket = (this.#socket = new Socket({ fd: own }));
    this.#send = converse<Call, Notice>(socket, (notice) => this.#onNotice(notice));
    socket.on('close', () => this.#onLost());
    const sent = new Socket({ fd: other, readable: false, writable: false });
    sendToPrimary(sent, (error) => error && (sent.destroy(), socket.destroy()));
  }

  ask<Name extends keyof Calls>(
    name: Name,
    ...args: Parameters<Calls[Name]>
  ): Promise<ReturnType<Calls[Name]>> {
    if (this.#socket.destroyed) return Promise.reject(lostError());
    const sequence = ++this.#lastSequence;
    const answer = new Deferred<unknown>();
    this.#unanswered.set(sequence, answer);
    this.#socket.ref();
    this.#send({ sequence, name, args });
    return answer.promise as Promise<ReturnType<Calls[Name]>>;
  }

  #onNotice(notice: Notice): void {
    if (notice.type === 'result') {
      const answer = this.#unanswered.get(notice.sequence)!;
      this.#unanswered.delete(notice.sequence);
      if (this.#unanswered.size === 0) this.#socket.unref();
      if (notice.error) answer.reject(unpackError(notice.error));
      else answer.resolve(notice.value);
    } else if (notice.type === 'offer') {
      const source = this.sources.get(notice.source);
      if (!source?.takes(notice)) return;
      this.#descriptions.set(notice.id, notice.description);
      source.onRequest(notice.event, new CmId(this, notice.id, 'request'));
    } else if (notice.type === 'sourceFailed') {
      this.sources.get(notice.source)?.destroy(unpackError(notice.error));
    } else {
      const id = this.ids.get(notice.id);
      if (!id?.isOpen) return;
      if (notice.type === 'event') return id.deliver(notice.event, undefined);
      const error = unpackError(notice.error);
      if (hasCode(error, 'ERR_RDMA_DEVICE_REMOVED')) id.onDeviceRemoval();
      else id.destroy(error);
    }
  }

  #onLost(): void {
    for (const answer of this.#unanswered.values()) answer.reject(lostError());
    this.#unanswered.clear();
    if (this.isOpen) this.destroy(lostError());
  }

  protected override release(): Promise<void> {
    this.#socket.destroy();
    return Promise.resolve();
  }
}

function lostError(): RdmaError {
  return new RdmaError(
    'ERR_RDMA_DISCONNECTED',
    "The cluster's primary, which listened for this worker, is gone.",
  );
}

class ClusterSource extends Resource implements RequestSource {
  onRequest: (event: CmEvent, child: CmId) => void = (_, child) => child.destroy();
  localAddress!: AddressInfo;
  readonly share = new PortShare(
    () => this.askForMore(),
    () => void (this.#left = this.#primary.ask('leave', this.#number).catch(ignore)),
  );

  readonly #primary: Primary;
  readonly #number = ++lastSource;
  readonly #where: Binding;
  /** Tells apart this worker's listeners of one host and port, as for port 0. */
  #index = 0;
  #left: Promise<void> | undefined;

  constructor(primary: Primary, where: Binding) {
    super('cluster port', [primary]);
    this.#primary = primary;
    this.#where = where;
    const alike = [...primary.sources.values()].filter(
      (each) => each.#where.host === where.host && each.#where.port === where.port,
    );
    while (alike.some((each) => each.#index === this.#index)) this.#index++;
    primary.sources.set(this.#number, this);
  }

  async listen(): Promise<void> {
    this.localAddress = await this.serially(() =>
      this.#primary.ask('listen', this.#number, this.#where, this.#index),
    );
  }

  askForMore(taken?: number): void {
    this.#primary.ask('askForMore', this.#number, taken).catch(ignore);
  }

  /** Answers an offer. If this source is leaving, the primary gives the request to another worker. */
  takes({ id, isLastResort }: Offer): boolean {
    if (!this.isOpen || this.share.hasLeft) return false;
    const takes = isLastResort || !this.share.isFull();
    if (takes) this.askForMore(id);
    else this.#primary.ask('decline', this.#number, this.share.makesClientsWait).catch(ignore);
    return takes;
  }

  protected override async release(): Promise<void> {
    this.share.leave();
    await this.#left;
    this.#primary.sources.delete(this.#number);
  }
}

function primary(): Primary {
  if (current?.isOpen) return current;
  try {
    return (current = new Primary(native().socketPair()));
  } catch (thrown) {
    throw systemError(thrown, "reach the cluster's primary");
  }
}

/** Does what `bindIds` does, for a port that the primary binds. */
export async function joinClusterPort<T>(
  { signal, ...where }: BindOptions,
  adopt: (sources: RequestSource[]) => T,
): Promise<T> {
  const source = new ClusterSource(primary(), where);
  try {
    await abortable(source.listen(), signal);
    const owner = adopt([source]);
    source.askForMore();
    return owner;
  } catch (error) {
    source.destroy();
    throw error;
  }
}
