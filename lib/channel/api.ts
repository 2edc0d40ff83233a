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

/** A string goes as UTF-8, and a list as its parts in a row. Memory must stay unchanged until its operation has settled. */
export type Data = DataPart | readonly DataPart[];

export type DataPart = ArrayBufferView | string | MemorySlice;

/** At most 4,096 bytes. A function gets the server's challenge, and is called for each connection. */
export type Credentials = Data | ((challenge: Buffer) => Data | PromiseLike<Data>);

export interface RequestContext {
  /** The channel that the call came on. */
  readonly channel: Channel;
  /** The method that the caller named. */
  readonly method: string | undefined;
  /** The caller's headers, or an empty object. */
  readonly headers: Record<string, string>;
  /** When the caller's `timeout` ends, in the terms of this side's `Date.now()`. */
  readonly deadline: number | undefined;
  /** Fires when either side begins to close the channel. A long poll should then return. */
  readonly closing: AbortSignal;
  /** Fires if the caller gives up, or the connection ends, before the reply has gone. */
  readonly signal: AbortSignal;
  /** Settles when the channel is done with the memory of the request and the reply. It never rejects. */
  readonly finished: Promise<void>;
}

/**
 * Its result is the reply, and no result an empty one. What it throws rejects that request alone,
 * and the caller sees the text only of a `ReplyError`.
 */
export type RequestHandler = (
  data: Buffer,
  context: RequestContext,
) => Data | void | PromiseLike<Data | void>;

/** Serves one stream. What it throws or rejects with destroys that stream alone. */
export type StreamHandler = (stream: Duplex, context: RequestContext) => unknown;

export interface SendOptions extends WaitOptions {
  /** Milliseconds, after which it rejects with ERR_RDMA_TIMEOUT. Default: none. */
  timeout?: number;
}

export interface StreamOptions extends SendOptions {
  /** Picks the peer's handler. At most 256 bytes. */
  method?: string;
  /** Text for the handler. At most 8 KiB, where each header counts its name, its value and 6 bytes. */
  headers?: Record<string, string | undefined>;
}

export interface RequestOptions extends StreamOptions {
  /** Takes the reply, which is then a view of it. A longer reply is a RangeError. */
  into?: ArrayBufferView | MemorySlice;
}

export interface ListRequestOptions extends StreamOptions {
  /** The reply fills these parts in order. The result has a view of what each part took. */
  into: readonly (ArrayBufferView | MemorySlice)[];
}

/** The message of the diagnostics channels `node-rdma:call:start` and `node-rdma:call:end`. */
export interface CallTrace {
  /** The channel that carries the call. */
  readonly channel: Channel;
  /** 'caller' or 'handler'. */
  readonly side: 'caller' | 'handler';
  /** The method that the caller named. */
  readonly method: string | undefined;
  /** Headers that a subscriber adds at the caller's start go with the call. */
  readonly headers: Record<string, string>;
  /** At the end, why the call failed. */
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
  /** The bytes of requests, replies, streams and messages, without framing. */
  bytesSent: number;
  /** The bytes of requests, replies, streams and messages, without framing. */
  bytesReceived: number;
  /** This side's requests and messages that have not settled. */
  pending: number;
  /** The peer's requests that are not yet answered. */
  unanswered: number;
  /** Messages that wait for a reader. */
  unread: number;
  /** How often it has connected again. */
  reconnects: number;
}

export type ChannelState = 'connected' | 'reconnecting' | 'closing' | 'closed';

/** Iterating gives the peer's one-way messages, in order. */
export interface Channel extends RefCounted, AsyncIterable<Buffer> {
  /** What carries the latest connection. The device, the addresses and `maxMessageSize` are that connection's too. */
  readonly transport: 'rdma' | 'tcp';
  /** The name of the local RDMA device. Undefined on TCP. */
  readonly device: string | undefined;
  /** Why it is on TCP. */
  readonly fallbackReason: RdmaError | undefined;
  /** The latest failure of a connection, or of an attempt to reconnect. It stays after a success. */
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
  /** The lower of the two sides' limits. */
  readonly maxMessageSize: number;
  /** 'connected', 'reconnecting', 'closing' or 'closed'. */
  readonly state: ChannelState;
  /** Settles with the failure or the loss, or undefined if it was closed and nothing was cut off. */
  readonly closed: Promise<Error | undefined>;

  /** Calls the peer's `onRequest`, and gives the reply. It settles only when no device can touch `data` or `into`. */
  request(data: Data, options?: RequestOptions): Promise<Buffer>;
  request(data: Data, options: ListRequestOptions): Promise<Buffer[]>;
  /** Opens a stream of bytes in both directions to the peer's `onStream`. */
  openStream(options?: StreamOptions): Duplex;
  /** Sends a one-way message. Messages arrive in order, and wait while the peer's reader is behind. */
  send(data: Data, options?: SendOptions): Promise<void>;
  /** Resolves when the peer has every message that was sent before this call. */
  flush(options?: SendOptions): Promise<void>;
  /** Gives the one-way messages, until `signal` fires. Another iterator carries on where it stopped. */
  messages(options?: WaitOptions): AsyncIterableIterator<Buffer>;
  /** Its counts, over all of its connections. */
  stats(): ChannelStats;
  /** Refuses new calls, and finishes those in flight in both directions, until the deadline. */
  close(options?: CloseOptions): Promise<void>;
  /** Fails all that is in flight. `error` becomes the result of `closed`. */
  destroy(error?: Error): void;
}

export interface ChannelOptions extends PathOptions {
  /** Use TCP where RDMA cannot reach. Default: fail. */
  fallback?: 'tcp';
  /** Of one request, reply or message. Default 1 GiB. */
  maxMessageSize?: number;
  /** Answers the peer's requests: one function for all, or one for each method. */
  onRequest?: RequestHandler | Record<string, RequestHandler>;
  /** Serves the peer's streams: one function for all, or one for each method. */
  onStream?: StreamHandler | Record<string, StreamHandler>;
  /** Milliseconds for connecting. Default 10,000. */
  timeout?: number;
  /** Probes the peer this often, in milliseconds. Default 5,000. */
  keepAlive?: number | boolean;
  /** Microseconds to keep polling after activity before sleeping. Default 0. */
  spin?: number;
}

export interface Target {
  /** A name or an IP address. 'localhost' stands for this machine's RDMA address. */
  host: string;
  /** The server's port. */
  port: number;
  /** The local IP address to connect from, which also picks the device. */
  sourceAddress?: string;
}

export interface ConnectChannelOptions extends Target, ChannelOptions, WaitOptions {
  /** What the server's `admit` gets, at most 4,096 bytes. A function makes it from each connection's challenge. */
  credentials?: Credentials;
  /** Connects again whenever the connection ends. The delays are 100 and 10,000 ms by default. */
  reconnect?: boolean | { minDelay?: number; maxDelay?: number };
}

export interface AdmitContext {
  /** The client's IP address. */
  readonly remoteAddress: string;
  /** The client's port. */
  readonly remotePort: number;
  /** What the client gave as `credentials`, if anything. */
  readonly credentials: Buffer | undefined;
  /** The 32 random bytes that the client was sent for this connection. */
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
  /** How many bytes of requests, replies and messages the server holds, over all clients. Default: 256 MiB, or a quarter of the memory if that is less. */
  maxBufferedBytes?: number;
  /** Requests above 16 KiB arrive in this memory, and are the handler's until `context.finished`. */
  pool?: MemoryPool;
  /**
   * Decides on each connection before any request or message is read, and may be async. A falsy
   * result or a throw refuses the client. Any other result becomes `channel.identity`.
   */
  admit?: (client: AdmitContext) => unknown;
  /** Called before the channel's first request. What it throws or rejects with ends that channel. */
  onChannel?: (channel: Channel) => unknown;
  /** Threads, or a cluster's workers, that listen on one port with this option take its clients in rotation. */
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
  /** The errors of handlers that their callers were not shown. */
  handlerErrors: number;
}

export interface ChannelServer extends RefCounted<ChannelServerEvents> {
  /** Those that are open. */
  readonly channels: ReadonlySet<Channel>;
  /** Settles when all its channels have closed, with the listener's failure or the work that closing cut off. */
  readonly closed: Promise<Error | undefined>;
  /** Where it listens. */
  address(): AddressInfo;
  /** Gives the server's counts, and the sums of its channels' counts, those that have closed included. */
  stats(): ChannelServerStats;
  /** Stops listening, and closes every channel. */
  close(options?: CloseOptions): Promise<void>;
  /** Lets the process exit while it listens. Its channels decide for themselves. */
  unref(): this;
}

export interface BalancerOptions extends ChannelOptions {
  /** The servers, at most 1,024. To use several NICs, list a server once for each `sourceAddress`. */
  targets: readonly Target[];
  /** What each server's `admit` gets. */
  credentials?: Credentials;
  /** How long a target rests after a failure. The delay doubles from 100 to 10,000 ms by default. */
  reconnect?: true | { minDelay?: number; maxDelay?: number };
}

export interface BalancedOptions {
  /** Lets the balancer repeat the call although a handler may have seen it. Default false. */
  idempotent?: boolean;
}

export interface TargetStats extends Target {
  /** 'connecting', 'connected', or 'resting' after a failure. */
  state: 'connecting' | 'connected' | 'resting';
  /** The calls that this target has now. */
  pending: number;
  /** The calls that this target has been given. */
  calls: number;
  /** The latest failure of a connection to this target. It stays after a success. */
  lastError: Error | undefined;
}

export interface BalancerStats {
  /** The calls that have not settled. */
  pending: number;
  /** The calls that wait because no target is connected. */
  waiting: number;
  /** How often a call has been repeated. */
  repeats: number;
  /** One entry for each target. */
  targets: TargetStats[];
}

/** A client of several servers. Each call goes to the connected target that has the least outstanding work. */
export interface Balancer extends RefCounted {
  /** Makes a call on one of the targets, and repeats it on another if that is safe. */
  request(data: Data, options?: BalancedOptions & RequestOptions): Promise<Buffer>;
  request(data: Data, options: BalancedOptions & ListRequestOptions): Promise<Buffer[]>;
  /** Opens a stream to one of the targets. A stream that has begun is never repeated. */
  openStream(options?: StreamOptions): Duplex;
  /** Replaces the list of targets. Those that stay keep their connections, and those that go finish their calls. */
  setTargets(targets: readonly Target[]): void;
  /** Gives the balancer's counts, and the state of each target. */
  stats(): BalancerStats;
  /** Refuses new calls, and finishes those in flight, until the deadline. */
  close(options?: CloseOptions): Promise<void>;
}
