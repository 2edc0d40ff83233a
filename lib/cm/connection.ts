import type { CmEvent } from '../binding';
import { options } from '../core/arguments';
import { channels } from '../core/diagnostics';
import { RdmaError } from '../core/errors';
import { native } from '../core/native';
import { liveSignal, type WaitOptions } from '../core/waiting';
import type { Capabilities } from '../verbs/capabilities';
import type { Received } from '../verbs/completion';
import { createQueuePair } from '../verbs/create-queue-pair';
import type { Transport } from '../verbs/device';
import type { Message } from '../verbs/mailbox';
import type { Local } from '../verbs/operands';
import type { ReadOptions, SendOptions, WriteOptions } from '../verbs/operations';
import type { MessagesOptions, QueuePair } from '../verbs/queue-pair';
import type { QueuePairSettings } from '../verbs/queue-pair-options';
import type { RemoteRegion } from '../verbs/remote-region';
import type { Stats } from '../verbs/stats';
import type { CmId, IdDescription } from './cm-id';
import {
  assertPrivateDataFits,
  checkHandshake,
  checkKeepAlive,
  checkPrivateData,
  type Handshake,
  HANDSHAKE_KEYS,
  type HandshakeOptions,
} from './handshake';
import { Negotiation } from './negotiation';
import { QueuePairOwner } from './queue-pair-owner';

export type ConnectionState =
  'resolved' | 'requested' | 'connecting' | 'connected' | 'closing' | 'closed';

/** A reliable connection. It lives and dies with its queue pair. */
export class Connection extends QueuePairOwner {
  readonly transport: Transport;
  /** The device's name. */
  readonly device: string;
  readonly localAddress: string;
  readonly localPort: number;
  readonly remoteAddress: string;
  readonly remotePort: number;

  readonly #id: CmId;
  readonly #negotiation: Negotiation;
  readonly #defaults: Handshake;
  readonly #unanswered: 'resolved' | 'requested';

  /** @internal Gives a bound id its queue pair. The id stays the caller's if that fails. */
  static async create(
    id: CmId,
    settings: QueuePairSettings,
    defaults: Handshake,
    request?: CmEvent,
  ): Promise<Connection> {
    const description = id.describe();
    const state = native().qpState.init;
    const qp = await createQueuePair(settings, {
      device: description.device!,
      port: description.port,
      initialize: (created) =>
        id.run('initialize it', (handle) => native().transition(handle, created.handle, { state })),
    });
    if (id.isOpen && qp.isOpen) return new Connection(id, qp, description, defaults, request);
    const error = id.isOpen ? qp.closedError() : (id.failure ?? id.closedError());
    await qp.close();
    throw error;
  }

  private constructor(
    id: CmId,
    qp: QueuePair,
    ends: IdDescription,
    defaults: Handshake,
    request: CmEvent | undefined,
  ) {
    super(qp);
    const { local, remote } = ends;
    this.transport = qp.pd.context.ports[qp.port - 1].transport;
    this.device = qp.pd.context.name;
    this.localAddress = local.address;
    this.localPort = local.port;
    this.remoteAddress = remote.address;
    this.remotePort = remote.port;
    this.#id = id;
    this.#negotiation = new Negotiation(id, qp, ends, request);
    this.#defaults = defaults;
    this.#unanswered = request ? 'requested' : 'resolved';
  }

  get state(): ConnectionState {
    const { state } = this.qp;
    return state === 'init' ? this.#unanswered : state;
  }

  /** What the peer sent with its request or reply. Except on iWARP, it is padded with zeros. */
  get privateData(): Buffer {
    return this.#negotiation.privateData;
  }

  /** Those of the local device. */
  get capabilities(): Readonly<Capabilities> {
    return this.pd.context.capabilities;
  }

  stats(): Stats {
    return this.qp.stats();
  }

  /** Changes the handshake option `keepAlive`, at any time. */
  setKeepAlive(keepAlive: number | boolean): this {
    this.#negotiation.setKeepAlive(checkKeepAlive(keepAlive));
    return this;
  }

  /** Connects a connection from `resolve()`. If that fails, the connection is closed. */
  connect(handshake?: HandshakeOptions): Promise<void> {
    return this.#shakeHands('connect', handshake);
  }

  /** Accepts a connection from a listener. If that fails, the connection is closed. */
  accept(handshake?: HandshakeOptions): Promise<void> {
    return this.#shakeHands('accept', handshake);
  }

  /** Refuses a connection from a listener, and closes it. */
  async reject(rejection?: { privateData?: Uint8Array }): Promise<void> {
    const { privateData } = options('options', rejection, ['privateData']);
    const data = checkPrivateData(privateData ?? new Uint8Array(0));
    assertPrivateDataFits(data, 'reject', this.transport);
    if (this.qp.isOpen) {
      this.#assertState('reject', 'requested');
      this.#id.rejectionData = data;
    }
    await this.close();
  }

  async #shakeHands(
    call: 'connect' | 'accept',
    given: HandshakeOptions | undefined,
  ): Promise<void> {
    const handshake = checkHandshake(options('options', given, HANDSHAKE_KEYS), this.#defaults);
    assertPrivateDataFits(handshake.privateData, call, this.transport);
    liveSignal(handshake.signal);
    this.qp.assertUsable();
    this.#assertState(call, call === 'connect' ? 'resolved' : 'requested');
    await this.#negotiation.start(handshake);
    if (channels.connected.hasSubscribers) channels.connected.publish({ connection: this });
  }

  #assertState(call: string, needed: ConnectionState): void {
    if (this.state === needed) return;
    const origin = needed === 'resolved' ? 'resolve()' : 'a listener';
    throw new RdmaError(
      'ERR_RDMA_INVALID_STATE',
      `Cannot ${call}() a connection in the state "${this.state}".`,
      { hint: `Call it once, on a connection from ${origin}.` },
    );
  }

  /** See {@link QueuePair.send}. */
  send(local: Local | Uint8Array, options?: SendOptions): Promise<void> {
    return this.qp.send(local, options);
  }

  /** See {@link QueuePair.write}. */
  write(local: Local | Uint8Array, remote: RemoteRegion, options?: WriteOptions): Promise<void> {
    return this.qp.write(local, remote, options);
  }

  /** See {@link QueuePair.read}. */
  read(local: Local, remote: RemoteRegion, options?: ReadOptions): Promise<void> {
    return this.qp.read(local, remote, options);
  }

  /** See {@link QueuePair.fetchAdd}. */
  fetchAdd(remote: RemoteRegion, amount: bigint, options?: ReadOptions): Promise<bigint> {
    return this.qp.fetchAdd(remote, amount, options);
  }

  /** See {@link QueuePair.compareSwap}. */
  compareSwap(
    remote: RemoteRegion,
    expected: bigint,
    desired: bigint,
    options?: ReadOptions,
  ): Promise<bigint> {
    return this.qp.compareSwap(remote, expected, desired, options);
  }

  /** See {@link QueuePair.recv}. */
  recv(local: Local, options?: WaitOptions): Promise<Received> {
    return this.qp.recv(local, options);
  }

  /** See {@link QueuePair.messages}. */
  messages(options?: MessagesOptions): AsyncIterableIterator<Message> {
    return this.qp.messages(options);
  }
}
