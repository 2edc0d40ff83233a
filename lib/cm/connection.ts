import type { CmEvent } from '../binding';
import { options } from '../core/arguments';
import { channels } from '../core/diagnostics';
import { RdmaError } from '../core/errors';
import { formatHostPort } from '../core/format';
import type { Summary } from '../core/summary';
import { abortable, liveSignal, type WaitOptions } from '../core/waiting';
import { createLinkedQueuePair, type LinkedQueuePair, type QueuePairSettings } from '../verbs';
import type {
  Capabilities,
  Local,
  Source,
  MemorySlice,
  Message,
  MessagesOptions,
  Ranges,
  ReadOptions,
  Received,
  RemoteRegion,
  SendOptions,
  Stats,
  Transport,
  WriteOptions,
} from '../verbs/api';
import type { CmId, IdDescription } from './cm-id';
import {
  assertPrivateDataFits,
  checkHandshake,
  checkKeepAlive,
  checkPrivateData,
  explainEnded,
  type Handshake,
  HANDSHAKE_KEYS,
  type HandshakeOptions,
} from './handshake';
import { ConnectionLink } from './connection-link';
import { initializeFrom, QueuePairOwner } from './queue-pair-owner';

export type ConnectionState =
  'resolved' | 'requested' | 'connecting' | 'connected' | 'closing' | 'closed';

/** A reliable connection. The connection and its queue pair always close together. */
export class Connection extends QueuePairOwner {
  /** 'roce', 'iwarp', 'infiniband' or 'omnipath'. */
  readonly transport: Transport;
  /** The name of the local device. */
  readonly device: string;
  /** This side's IP address. */
  readonly localAddress: string;
  /** This side's port. */
  readonly localPort: number;
  /** The peer's IP address. */
  readonly remoteAddress: string;
  /** The peer's port. */
  readonly remotePort: number;

  readonly #id: CmId;
  readonly #link: ConnectionLink;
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
    const qp = await createLinkedQueuePair(settings, {
      device: description.device!,
      port: description.port,
      initialize: (created) => initializeFrom(id, created),
    }).catch((error: RdmaError) => {
      const { address, port } = description.remote;
      throw request
        ? explainEnded(`accept ${formatHostPort(address, port)}`, error, 'client')
        : error;
    });
    if (id.isOpen && qp.isOpen) return new Connection(id, qp, description, defaults, request);
    const error = id.isOpen ? qp.closedError() : (id.failure ?? id.closedError());
    await qp.close();
    throw error;
  }

  private constructor(
    id: CmId,
    qp: LinkedQueuePair,
    ends: IdDescription,
    defaults: Handshake,
    request: CmEvent | undefined,
  ) {
    super(qp);
    const { local, remote } = ends;
    this.transport = qp.device.ports[qp.port - 1].transport;
    this.device = qp.pd.context.name;
    this.localAddress = local.address;
    this.localPort = local.port;
    this.remoteAddress = remote.address;
    this.remotePort = remote.port;
    this.#id = id;
    this.#link = new ConnectionLink(id, qp, ends, request);
    this.#defaults = defaults;
    this.#unanswered = request ? 'requested' : 'resolved';
  }

  /**
   * A connection starts as 'resolved' on a client, or 'requested' on a server. It then goes through
   * 'connecting', 'connected', 'closing' and 'closed'.
   */
  get state(): ConnectionState {
    const { state } = this.qp;
    return state === 'init' ? this.#unanswered : state;
  }

  /**
   * The private data that the peer sent with its request or reply. Except on iWARP, the data is
   * padded with zeros.
   */
  get privateData(): Buffer {
    return this.#link.privateData;
  }

  /** What the local device can do beyond reliable sends, writes and reads. */
  get capabilities(): Readonly<Capabilities> {
    return this.pd.context.capabilities;
  }

  /** See {@link QueuePair.stats}. */
  stats(): Stats {
    return this.qp.stats();
  }

  override toJSON(): Summary {
    const local = formatHostPort(this.localAddress, this.localPort);
    return { ...this.qp.toJSON(), state: this.state, type: undefined, number: undefined, local };
  }

  /**
   * Sets how many milliseconds pass between checks that the peer is reachable, as the handshake
   * option `keepAlive` does. You can call it at any time.
   */
  setKeepAlive(keepAlive: number | boolean): this {
    this.#link.setKeepAlive(checkKeepAlive(keepAlive));
    return this;
  }

  /**
   * Connects a connection that `resolve()` has prepared. If the handshake fails, the connection is
   * closed.
   */
  connect(handshake?: HandshakeOptions): Promise<void> {
    return this.#shakeHands('connect', handshake);
  }

  /**
   * Accepts a connection that a listener has given you. If the handshake fails, the connection is
   * closed.
   */
  accept(handshake?: HandshakeOptions): Promise<void> {
    return this.#shakeHands('accept', handshake);
  }

  /**
   * Refuses a connection that a listener has given you, and closes it. A `signal` ends only the
   * wait for the close.
   */
  async reject(rejection?: { privateData?: Uint8Array } & WaitOptions): Promise<void> {
    const { privateData, signal } = options('options', rejection, ['privateData', 'signal']);
    const data = checkPrivateData(privateData ?? new Uint8Array(0));
    assertPrivateDataFits(data, 'reject', this.transport);
    liveSignal(signal);
    if (this.qp.isOpen) {
      this.#assertState('reject', 'requested');
      this.#id.rejectionData = data;
    }
    await abortable(this.close(), signal);
  }

  async #shakeHands(
    call: 'connect' | 'accept',
    given: HandshakeOptions | undefined,
  ): Promise<void> {
    const handshake = checkHandshake(options('options', given, HANDSHAKE_KEYS), this.#defaults);
    // The signal of listen() is for that call alone: it may have fired long before this request.
    if (call === 'connect') handshake.signal ??= this.#defaults.signal;
    assertPrivateDataFits(handshake.privateData, call, this.transport);
    liveSignal(handshake.signal);
    this.qp.assertUsable();
    this.#assertState(call, call === 'connect' ? 'resolved' : 'requested');
    await this.#link.start(handshake);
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
  send(local: Source, options?: SendOptions): Promise<void> {
    return this.qp.send(local, options);
  }

  /** See {@link QueuePair.write}. */
  write(local: Source, remote: RemoteRegion, options?: WriteOptions): Promise<void> {
    return this.qp.write(local, remote, options);
  }

  /** See {@link QueuePair.read}. */
  read(local: Local, remote: RemoteRegion, options?: ReadOptions): Promise<void> {
    return this.qp.read(local, remote, options);
  }

  /** See {@link QueuePair.writeMany}. */
  writeMany(
    local: MemorySlice,
    remote: RemoteRegion,
    ranges: Ranges,
    options?: WaitOptions,
  ): Promise<void> {
    return this.qp.writeMany(local, remote, ranges, options);
  }

  /** See {@link QueuePair.readMany}. */
  readMany(
    local: MemorySlice,
    remote: RemoteRegion,
    ranges: Ranges,
    options?: WaitOptions,
  ): Promise<void> {
    return this.qp.readMany(local, remote, ranges, options);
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
