/** The public declarations of channels. */
import type { AddressInfo, CloseOptions, MemorySlice, RdmaError, WaitOptions } from '..';
import type { RefCounted } from '../core/ref-counted';
import type { PathOptions } from '../transport/protocol';

/** A string goes as UTF-8. Memory must stay unchanged until its operation has settled. */
export type Data = ArrayBufferView | string | MemorySlice;

export interface RequestContext {
  /** The one that the request came on. */
  readonly channel: Channel;
  /** Fires if the caller gives up, or the connection ends, before the reply has gone. */
  readonly signal: AbortSignal;
  /** Settles when the channel is done with the reply's memory. It never rejects. */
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

export interface SendOptions extends WaitOptions {
  /** Milliseconds, after which it rejects with ERR_RDMA_TIMEOUT. Default: none. */
  timeout?: number;
}

export interface RequestOptions extends SendOptions {
  /** Takes the reply, which is then a view of it. A longer reply is a RangeError. */
  into?: ArrayBufferView | MemorySlice;
}

export interface ChannelStats {
  /** So far. */
  requestsSent: number;
  /** So far. */
  requestsReceived: number;
  /** So far. */
  messagesSent: number;
  /** So far. */
  messagesReceived: number;
  /** Of requests, replies and messages, without framing. */
  bytesSent: number;
  /** Of requests, replies and messages, without framing. */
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
  /** Of the latest connection, as are the peer's address and `maxMessageSize`. */
  readonly transport: 'rdma' | 'tcp';
  /** Why it is on TCP. */
  readonly fallbackReason: RdmaError | undefined;
  /** The latest failure of a connection, or of an attempt to reconnect. It stays after a success. */
  readonly lastError: Error | undefined;
  /** On a server, what `admit` returned for this client. */
  readonly identity: unknown;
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

  /** Gives the reply. It settles only when no device can touch `data` or `into`. */
  request(data: Data, options?: RequestOptions): Promise<Buffer>;
  /** Sends a one-way message. Messages arrive in order, and wait while the peer's reader is behind. */
  send(data: Data, options?: SendOptions): Promise<void>;
  /** The one-way messages, until `signal` fires. Another iterator carries on where it stopped. */
  messages(options?: WaitOptions): AsyncIterableIterator<Buffer>;
  /** Its counts, over all of its connections. */
  stats(): ChannelStats;
  /** Refuses new calls, and finishes those in flight in both directions, until the deadline. */
  close(options?: CloseOptions): Promise<void>;
  /** Fails all that is in flight. `error` becomes the result of `closed`. */
  destroy(error?: Error): void;
}

export interface ChannelOptions extends WaitOptions, PathOptions {
  /** For a server, 0 picks a free one. */
  port: number;
  /** Use TCP where RDMA cannot reach. Default: fail. */
  fallback?: 'tcp';
  /** Of one request, reply or message. Default 1 GiB. */
  maxMessageSize?: number;
  /** Without one, the peer's requests are rejected. */
  onRequest?: RequestHandler;
  /** Milliseconds for connecting. Default 10,000. */
  timeout?: number;
  /** Probes the peer this often, in milliseconds. Default 5,000. */
  keepAlive?: number | boolean;
  /** Microseconds to keep polling after activity before sleeping. Default 0. */
  spin?: number;
}

export interface ConnectChannelOptions extends ChannelOptions {
  /** A name or an IP address. 'localhost' stands for this machine's RDMA address. */
  host: string;
  /** The local IP address to connect from, which also picks the device. */
  sourceAddress?: string;
  /** Connects again whenever the connection ends. The delays are 100 and 10,000 ms by default. */
  reconnect?: boolean | { minDelay?: number; maxDelay?: number };
}

export interface AdmitContext {
  /** The client's IP address. */
  readonly remoteAddress: string;
  /** The client's port. */
  readonly remotePort: number;
  /** Fires if the client leaves, the server closes, or the server's `timeout` passes. */
  readonly signal: AbortSignal;
}

export interface ListenChannelsOptions extends ChannelOptions {
  /** Default: every address. */
  host?: string;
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
  handlerError: [error: Error, call: { channel: Channel }];
  /** The listener has failed, and the server has closed. */
  error: [error: Error];
}

export interface ChannelServer extends RefCounted<ChannelServerEvents> {
  /** Those that are open. */
  readonly channels: ReadonlySet<Channel>;
  /** Settles when all its channels have closed, with the listener's failure or the work that closing cut off. */
  readonly closed: Promise<Error | undefined>;
  /** Where it listens. */
  address(): AddressInfo;
  /** Stops listening, and closes every channel. */
  close(options?: CloseOptions): Promise<void>;
  /** Lets the process exit while it listens. Its channels decide for themselves. */
  unref(): this;
}
