/** The public declarations of channels. */
import type { Duplex } from 'node:stream';
import type {
  AddressInfo,
  CloseOptions,
  MemoryPool,
  MemorySlice,
  RdmaError,
  WaitOptions,
} from '..';
import type { RefCounted } from '../core/ref-counted';
import type { PathOptions } from '../transport/protocol';

/**
 * What a channel can send. A string is sent as UTF-8, and a list as its parts in a row. Data above
 * 16 KiB must stay unchanged until its operation has settled.
 */
export type Data = DataPart | readonly DataPart[];

export type DataPart = ArrayBufferView | string | MemorySlice;

/**
 * A client's login, of at most 4,096 bytes. A function is called for each connection, with the
 * server's challenge.
 */
export type Credentials = Data | ((challenge: Buffer) => Data | PromiseLike<Data>);

export interface RequestContext {
  /** The channel that the call came on. */
  readonly channel: Channel;
  /** The method that the caller named. */
  readonly method: string | undefined;
  /** The caller's headers, or an empty object. */
  readonly headers: Record<string, string>;
  /**
   * When the caller's `timeout` ends, as a `Date.now()` value of this side. Undefined if the call
   * has no timeout.
   */
  readonly deadline: number | undefined;
  /** Fires when either side begins to close the channel. A long poll should then return. */
  readonly closing: AbortSignal;
  /** Fires if the caller gives up, or the connection ends, before the reply has been sent. */
  readonly signal: AbortSignal;
  /**
   * Resolves when the channel has finished with the memory of the request and of the reply. It
   * never rejects.
   */
  readonly finished: Promise<void>;
}

/**
 * Answers one request. The handler's result is the reply, and returning nothing sends an empty
 * reply. A throw rejects that request alone, and the caller sees the error's text only if the error
 * is a `ReplyError`.
 */
export type RequestHandler = (
  data: Buffer,
  context: RequestContext,
) => Data | void | PromiseLike<Data | void>;

/** Serves one stream. If the handler throws or rejects, that stream alone is destroyed. */
export type StreamHandler = (stream: Duplex, context: RequestContext) => unknown;

export interface SendOptions extends WaitOptions {
  /** Milliseconds after which the operation fails with `ERR_RDMA_TIMEOUT`. Default: no timeout. */
  timeout?: number;
}

export interface StreamOptions extends SendOptions {
  /** The name of the peer's handler to run. The name has at most 256 bytes. */
  method?: string;
  /**
   * Strings that the handler gets as `context.headers`. They may total 8 KiB, where each header
   * counts as its name, its value and 6 more bytes.
   */
  headers?: Record<string, string | undefined>;
}

export interface RequestOptions extends StreamOptions {
  /**
   * The memory to receive the reply in. The call then resolves with a view of this memory. A reply
   * that does not fit is a `RangeError`.
   */
  into?: ArrayBufferView | MemorySlice;
}

export interface ListRequestOptions extends StreamOptions {
  /**
   * The parts to receive the reply in, which are filled in order. The call resolves with a view of
   * the bytes in each part.
   */
  into: readonly (ArrayBufferView | MemorySlice)[];
}

/** The message of the diagnostics channels `node-rdma:call:start` and `node-rdma:call:end`. */
export interface CallTrace {
  /** The channel that carries the call. */
  readonly channel: Channel;
  /** Which side of the call this is. */
  readonly side: 'caller' | 'handler';
  /** The method that the caller named. */
  readonly method: string | undefined;
  /**
   * The call's headers. On the caller's side, a subscriber to the start can add headers, which are
   * then sent with the call.
   */
  readonly headers: Record<string, string>;
  /** Why the call failed. This is set only at the end of the call. */
  error: Error | undefined;
}

export interface ChannelStats {
  /** The requests and streams that this side has begun. */
  requestsSent: number;
  /** The requests and streams that the peer has begun. */
  requestsReceived: number;
  /** The one-way messages that this side has sent. */
  messagesSent: number;
  /** The one-way messages that have arrived. */
  messagesReceived: number;
  /**
   * The bytes that this side has sent in requests, replies, streams and messages. The protocol's
   * own bytes do not count.
   */
  bytesSent: number;
  /**
   * The bytes that have arrived in requests, replies, streams and messages. The protocol's own
   * bytes do not count.
   */
  bytesReceived: number;
  /** This side's requests, streams and messages that have not settled. */
  pending: number;
  /** The peer's requests and streams that this side has not yet answered. */
  unanswered: number;
  /** The messages that have arrived and wait for a reader. */
  unread: number;
  /** How many times the channel has reconnected. */
  reconnects: number;
}

export type ChannelState = 'connected' | 'reconnecting' | 'closing' | 'closed';

/**
 * A connection that carries calls, streams and messages. Iterating over it gives the peer's one-way
 * messages, in order.
 */
export interface Channel extends RefCounted, AsyncIterable<Buffer> {
  /**
   * Whether the channel runs on RDMA or TCP. After a reconnect, this describes the latest
   * connection, as do `device`, the addresses and `maxMessageSize`.
   */
  readonly transport: 'rdma' | 'tcp';
  /** The name of the local RDMA device. Undefined on TCP. */
  readonly device: string | undefined;
  /** Why the channel is on TCP. Undefined on RDMA. */
  readonly fallbackReason: RdmaError | undefined;
  /**
   * The latest failure of a connection, or of an attempt to reconnect. A later success does not
   * clear it.
   */
  readonly lastError: Error | undefined;
  /** On a server, what `admit` returned for this client. */
  readonly identity: unknown;
  /** This side's IP address. */
  readonly localAddress: string;
  /** This side's port. */
  readonly localPort: number;
  /** The peer's IP address. */
  readonly remoteAddress: string;
  /** The peer's port. */
  readonly remotePort: number;
  /**
   * The size in bytes of the largest request, reply or message. This is the lower of the two sides'
   * limits.
   */
  readonly maxMessageSize: number;
  /** 'connected', 'reconnecting', 'closing' or 'closed'. */
  readonly state: ChannelState;
  /**
   * Resolves when the channel has closed. The result is the failure or the loss of messages, or
   * undefined if the channel was closed and no work was cut off.
   */
  readonly closed: Promise<Error | undefined>;

  /**
   * Runs the peer's `onRequest` handler on `data`, and resolves with the reply. The promise settles
   * only when no device can touch `data` or `into`.
   */
  request(data: Data, options?: RequestOptions): Promise<Buffer>;
  request(data: Data, options: ListRequestOptions): Promise<Buffer[]>;
  /** Opens a stream of bytes in both directions to the peer's `onStream`. */
  openStream(options?: StreamOptions): Duplex;
  /**
   * Sends a one-way message. Messages arrive in order, and a sender waits while the peer's reader
   * is behind.
   */
  send(data: Data, options?: SendOptions): Promise<void>;
  /** Waits until the peer has every message that was sent before this call. */
  flush(options?: SendOptions): Promise<void>;
  /**
   * Returns an iterator over the peer's one-way messages. If you leave the loop, or `signal` fires,
   * a new iterator continues with the next message.
   */
  messages(options?: WaitOptions): AsyncIterableIterator<Buffer>;
  /** Returns the channel's counts of calls, messages and bytes. A reconnect does not reset them. */
  stats(): ChannelStats;
  /**
   * Closes the channel. New calls are refused, and the calls in flight in both directions have
   * until the `timeout` to finish.
   */
  close(options?: CloseOptions): Promise<void>;
  /**
   * Closes the channel at once, and fails everything that is in flight. `error` becomes the result
   * of `closed`.
   */
  destroy(error?: Error): void;
}

export interface ChannelOptions extends PathOptions {
  /**
   * Lets the channel use TCP where RDMA is not available. Both sides must set it. By default there
   * is no fallback.
   */
  fallback?: 'tcp';
  /** The size in bytes of the largest request, reply or message. Default 1 GiB. */
  maxMessageSize?: number;
  /**
   * Answers the peer's requests. Give one function for all requests, or an object with a function
   * for each method.
   */
  onRequest?: RequestHandler | Record<string, RequestHandler>;
  /**
   * Serves the peer's streams. Give one function for all streams, or an object with a function for
   * each method.
   */
  onStream?: StreamHandler | Record<string, StreamHandler>;
  /**
   * How many milliseconds connecting may take, including the login. A client with `fallback` and
   * without `reconnect` may take twice as long, because TCP gets a turn after RDMA. Default 10,000.
   */
  timeout?: number;
  /**
   * Milliseconds between checks that the peer is still reachable. `false` turns the checks off.
   * On RDMA, the channel fails with ERR_RDMA_DISCONNECTED after three intervals with no answer, or
   * after 3 s if that is longer. Default 5,000.
   */
  keepAlive?: number | boolean;
  /**
   * Microseconds to keep polling the device after traffic, which lowers latency and costs CPU.
   * Default 0.
   */
  spin?: number;
}

export interface Target {
  /** The server's name or IP address. 'localhost' stands for this machine's RDMA address. */
  host: string;
  /** The server's port. */
  port: number;
  /** The local IP address to connect from, which also picks the device. */
  sourceAddress?: string;
}

export interface ConnectChannelOptions extends Target, ChannelOptions, WaitOptions {
  /**
   * The login that the server's `admit` gets, of at most 4,096 bytes. A function computes the login
   * from each connection's challenge, and may be async.
   */
  credentials?: Credentials;
  /**
   * Makes the channel connect again whenever its connection ends. The delay between attempts
   * doubles from `minDelay` to `maxDelay`, which are 100 and 10,000 ms by default.
   */
  reconnect?: boolean | { minDelay?: number; maxDelay?: number };
}

export interface AdmitContext {
  /** The client's IP address. */
  readonly remoteAddress: string;
  /** The client's port. */
  readonly remotePort: number;
  /** What the client gave as `credentials`, if anything. */
  readonly credentials: Buffer | undefined;
  /** The 32 random bytes that the server has sent to the client for this connection. */
  readonly challenge: Buffer;
  /** Fires if the client leaves, the server closes, or the server's `timeout` passes. */
  readonly signal: AbortSignal;
}

export interface ListenChannelsOptions extends ChannelOptions, WaitOptions {
  /** The address to listen on. Default: every address. */
  host?: string;
  /** The port to listen on. 0 picks a free one. */
  port: number;
  /** How many clients may be connected or connecting. Further ones are refused. Default 10,000. */
  maxChannels?: number;
  /** How many handlers and streams may run, over all clients. Further calls wait. Default 100,000. */
  maxConcurrentRequests?: number;
  /**
   * How many bytes of requests, replies and messages the server may hold, over all clients.
   * Default: 256 MiB, or a quarter of the machine's or the container's memory if that is less.
   */
  maxBufferedBytes?: number;
  /**
   * The pool in which requests above 16 KiB arrive. Such a request is valid until
   * `context.finished` resolves.
   */
  pool?: MemoryPool;
  /**
   * Decides whether a client may connect, before any of its requests or messages is read. The
   * function may be async. A falsy result or a throw refuses the client. Any other result becomes
   * `channel.identity`.
   */
  admit?: (client: AdmitContext) => unknown;
  /**
   * Called with each new channel, before that channel's first request. If the function throws or
   * rejects, that channel ends.
   */
  onChannel?: (channel: Channel) => unknown;
  /**
   * Lets several threads, or the workers of a cluster, listen on one port. They take turns to
   * accept its clients. Default false.
   */
  shared?: boolean;
}

export interface ChannelServerEvents {
  /** A client could not be served, or its channel has failed. The server carries on. */
  channelError: [error: Error, remote: AddressInfo];
  /** A handler has failed with an error that its caller was not shown. */
  handlerError: [error: Error, call: { channel: Channel; method: string | undefined }];
  /** The listener has failed, and the server has closed. */
  error: [error: Error];
}

export interface ChannelServerStats extends Omit<ChannelStats, 'reconnects'> {
  /** The channels that are open now. */
  channels: number;
  /** The handlers and streams that count against `maxConcurrentRequests` now. */
  running: number;
  /** The bytes that count against `maxBufferedBytes` now. */
  bufferedBytes: number;
  /** The clients that have been admitted. */
  channelsOpened: number;
  /** The clients that `admit`, `onChannel` or `maxChannels` has refused. */
  refused: number;
  /** The errors of handlers that were hidden from their callers. */
  handlerErrors: number;
}

export interface ChannelServer extends RefCounted<ChannelServerEvents> {
  /** The server's open channels. */
  readonly channels: ReadonlySet<Channel>;
  /**
   * Resolves when the server and all its channels have closed. The result is the listener's
   * failure, or an error about the work that closing cut off, or else undefined.
   */
  readonly closed: Promise<Error | undefined>;
  /** Returns the address and port that the server listens on. */
  address(): AddressInfo;
  /**
   * Returns the server's counts, and the sums of its channels' counts. The sums include the
   * channels that have closed.
   */
  stats(): ChannelServerStats;
  /** Stops listening, and closes every channel. */
  close(options?: CloseOptions): Promise<void>;
  /**
   * Lets the process exit while the server listens. Its open channels still keep the process alive.
   */
  unref(): this;
}

export interface BalancerOptions extends ChannelOptions {
  /**
   * The servers, up to 1,024 of them. To use several network cards, list a server once for each
   * `sourceAddress`.
   */
  targets: readonly Target[];
  /** The login that each server's `admit` gets. */
  credentials?: Credentials;
  /**
   * Sets the delay before the balancer reconnects to a target that has failed. The delay doubles
   * from `minDelay` to `maxDelay`, which are 100 and 10,000 ms by default.
   */
  reconnect?: true | { minDelay?: number; maxDelay?: number };
}

export interface BalancedOptions {
  /** Lets the balancer repeat the call although a handler may have seen it. Default false. */
  idempotent?: boolean;
}

export interface TargetStats extends Target {
  /** A target is 'resting' from a failure until it has reconnected. */
  state: 'connecting' | 'connected' | 'resting';
  /** The calls on this target that have not settled. */
  pending: number;
  /** The calls that this target has been given so far. */
  calls: number;
  /** The latest failure of a connection to this target. A later success does not clear it. */
  lastError: Error | undefined;
}

export interface BalancerStats {
  /** The calls that have not settled. */
  pending: number;
  /** The calls that wait because no target is connected. */
  waiting: number;
  /** How many times the balancer has repeated a call. */
  repeats: number;
  /** One entry for each target. */
  targets: TargetStats[];
}

/** A client of several servers. Each call goes to the connected target that has the least outstanding work. */
export interface Balancer extends RefCounted {
  /**
   * Makes a call on the least busy target, and resolves with the reply. If the connection ends, the
   * balancer repeats the call on another target where that is safe.
   */
  request(data: Data, options?: BalancedOptions & RequestOptions): Promise<Buffer>;
  request(data: Data, options: BalancedOptions & ListRequestOptions): Promise<Buffer[]>;
  /** Opens a stream to the least busy target. A stream that has begun is never repeated. */
  openStream(options?: StreamOptions): Duplex;
  /**
   * Replaces the list of targets. A target that stays keeps its connection. A target that is
   * removed finishes its calls, and then disconnects.
   */
  setTargets(targets: readonly Target[]): void;
  /** Returns the balancer's counts, and the state of each target. */
  stats(): BalancerStats;
  /**
   * Closes the balancer. New calls are refused, and the calls in flight have until the `timeout` to
   * finish.
   */
  close(options?: CloseOptions): Promise<void>;
}
