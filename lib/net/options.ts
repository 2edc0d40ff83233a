/** The options and overloads of `node:net`. The calls that Node has too ignore unknown options. */
import type { BlockList, LookupFunction } from 'node:net';
import {
  codedError,
  duration,
  flag,
  oneOf,
  optionalInteger,
  optionsObject,
  outOfRange,
  wrongType,
  wrongValue,
} from '../core/arguments';
import { checkPath, type PathOptions } from '../transport/protocol';

/** What this module adds to the options of `node:net`. */
export interface RdmaOptions extends PathOptions {
  /** With 'tcp', uses TCP where RDMA cannot reach. By default the connection fails there. */
  fallback?: 'tcp';
  /** Pinned bytes for outgoing data, from 4 KiB to 256 MiB. Default: from 16 KiB to 2 MiB, following the traffic. */
  sendBufferSize?: number;
  /** Pinned bytes for incoming data, from 4 KiB to 256 MiB. Default: from 16 KiB to 2 MiB, following the traffic. */
  receiveBufferSize?: number;
  /** How many milliseconds an RDMA handshake may take. Default: 10,000. */
  connectTimeout?: number;
  /** Microseconds to keep polling after activity before sleeping. Default 0. */
  spin?: number;
}

interface TuningOptions {
  noDelay?: boolean;
  keepAlive?: boolean;
  keepAliveInitialDelay?: number;
  /** Addresses that may not be dialled, or may not connect. */
  blockList?: BlockList;
}

/** The argument of `setKeepAlive()` in Node 24 and later. */
export interface KeepAliveOptions {
  enable?: boolean;
  /** Milliseconds between probes. */
  initialDelay?: number;
  interval?: number;
  count?: number;
}

export interface OnReadOptions {
  /** Where incoming bytes go, or a function that gives new memory after each callback. */
  buffer: Uint8Array | (() => Uint8Array);
  /** Returning false pauses the socket. */
  callback(length: number, buffer: Uint8Array): boolean | void;
}

export interface SocketOptions extends RdmaOptions, TuningOptions {
  allowHalfOpen?: boolean;
  highWaterMark?: number;
  readableHighWaterMark?: number;
  writableHighWaterMark?: number;
  signal?: AbortSignal;
  /** Takes the place of 'data' events, and of the memory that each of them needs. */
  onread?: OnReadOptions;
}

export interface SocketConnectOptions extends RdmaOptions, TuningOptions {
  port: number | string;
  /** Default 'localhost', which stands for this machine's RDMA address. */
  host?: string;
  localAddress?: string;
  localPort?: number;
  family?: number;
  hints?: number;
  lookup?: LookupFunction;
  /** False tries a host's next address only when the one before has failed. */
  autoSelectFamily?: boolean;
  /** Milliseconds of silence after which the next address is tried too. Default: as in `node:net`. */
  autoSelectFamilyAttemptTimeout?: number;
}

export interface ConnectOptions extends SocketOptions, SocketConnectOptions {
  /** As for `setTimeout()`. */
  timeout?: number;
}

export interface ServerOptions extends RdmaOptions, TuningOptions {
  allowHalfOpen?: boolean;
  highWaterMark?: number;
  pauseOnConnect?: boolean;
}

export interface ListenOptions extends Pick<RdmaOptions, 'fallback'> {
  /** The port to listen on. Default: a free port. */
  port?: number | string;
  /** The address or host name to listen on. Default: every address. */
  host?: string;
  /** How many clients may wait to be accepted. Over RDMA, at least 4,096 may. */
  backlog?: number;
  /** Threads, or a cluster's workers, that listen on one port with this option take its clients in rotation. */
  reusePort?: boolean;
  /** Makes a cluster's worker listen alone, without sharing the port. */
  exclusive?: boolean;
  /** Refuses IPv4 clients on an IPv6 wildcard. */
  ipv6Only?: boolean;
  /** Closes the server when the signal aborts. */
  signal?: AbortSignal;
}

export const RDMA_KEYS = [
  'fallback',
  'sendBufferSize',
  'receiveBufferSize',
  'connectTimeout',
  'spin',
  'typeOfService',
  'ackTimeout',
] as const;
export const TUNING_KEYS = ['noDelay', 'keepAlive', 'keepAliveInitialDelay', 'blockList'] as const;

export interface RdmaSettings extends RdmaOptions {
  connectTimeout: number;
  spin: number;
}

const DEFAULTS: RdmaSettings = { connectTimeout: 10_000, spin: 0 };

export function checkRdmaOptions(given: RdmaOptions, defaults = DEFAULTS): RdmaSettings {
  const size = (name: 'sendBufferSize' | 'receiveBufferSize'): number | undefined =>
    optionalInteger(name, given[name], 4 << 10, 256 << 20) ?? defaults[name];
  const { fallback } = given;
  return {
    ...checkPath(given, defaults),
    fallback:
      fallback === undefined ? defaults.fallback : oneOf<'tcp'>('fallback', fallback, ['tcp']),
    sendBufferSize: size('sendBufferSize'),
    receiveBufferSize: size('receiveBufferSize'),
    connectTimeout: duration('connectTimeout', given.connectTimeout, defaults.connectTimeout),
    spin: duration('spin', given.spin, defaults.spin),
  };
}

/** Refuses the options that RDMA cannot honour. Ignoring one would change what the program does. */
export function refuseUnsupported(given: object): void {
  const values = given as Record<string, unknown>;
  for (const name of ['path', 'fd', 'handle', '_handle']) {
    if (values[name] || (name === 'fd' && values[name] === 0)) {
      throw wrongValue(`node-rdma/net does not support the option ${name}. Use node:net for it.`);
    }
  }
}

/** A socket carries bytes. */
export function refuseObjectMode(given: object): void {
  for (const name of ['objectMode', 'readableObjectMode', 'writableObjectMode']) {
    if ((given as Record<string, unknown>)[name]) throw wrongValue(`A socket has no ${name}.`);
  }
}

export function checkAttemptTimeout(given: SocketConnectOptions): number | undefined {
  const races = flag('autoSelectFamily', given.autoSelectFamily ?? undefined, true);
  const timeout = given.autoSelectFamilyAttemptTimeout ?? undefined;
  const checked = optionalInteger('autoSelectFamilyAttemptTimeout', timeout, 1, 2 ** 31 - 1);
  return races ? checked : Infinity;
}

export function checkPort(port: unknown): number {
  if (typeof port !== 'number' && typeof port !== 'string') {
    throw wrongType('port', 'a number or a string', port);
  }
  const value = String(port).trim() === '' ? NaN : Number(port);
  if (Number.isInteger(value) && value >= 0 && value <= 65535) return value;
  const message = `port must be an integer from 0 to 65535, but is ${port}.`;
  throw codedError('ERR_SOCKET_BAD_PORT', message, RangeError);
}

export function checkHost(name: string, host: unknown): string | undefined {
  if (host === undefined || host === null || host === '') return undefined;
  if (typeof host !== 'string') throw wrongType(name, 'a string', host);
  return host;
}

/** As in `node:net`, a time too long for a timer is cut to fit. */
export function checkTimeout(name: string, value: unknown): number {
  if (typeof value !== 'number') throw wrongType(name, 'a number', value);
  if (value >= 0 && Number.isFinite(value)) return Math.min(value, 2 ** 31 - 1);
  throw outOfRange(`${name} must be a finite number that is not negative, but is ${value}.`);
}

/** Turns `(port, host?, backlog?, callback?)` and its shorter forms into options. */
export function readOverloads<T extends object>(args: unknown[]): [T, (() => void) | undefined] {
  const callback = typeof args.at(-1) === 'function' ? (args.at(-1) as () => void) : undefined;
  const [first, ...rest] = callback ? args.slice(0, -1) : args;
  if (typeof first === 'object' && first !== null)
    return [optionsObject('options', first as T), callback];
  if (typeof first === 'string' && !(Number(first) >= 0)) return [{ path: first } as T, callback];
  const host = typeof rest[0] === 'string' ? rest[0] : undefined;
  const backlog = rest.find((each) => typeof each === 'number');
  return [{ port: first, host, backlog } as T, callback];
}
