import { hostName, integer, ipAddress, optionalInteger, options } from '../core/arguments';
import { asError } from '../core/thrown';
import { checkQueuePairOptions, type QueuePairSettings } from '../verbs';
import type { QueuePairOptions } from '../verbs/api';
import type { CmId } from './cm-id';
import { Connection } from './connection';
import {
  checkHandshake,
  DEFAULT_HANDSHAKE,
  type Handshake,
  HANDSHAKE_KEYS,
  type HandshakeOptions,
} from './handshake';
import { resolveRoute, type Route, tryAddresses } from './route';

/** What is known about a connection before it has a queue pair. */
export interface ConnectionRequest {
  /** The name of the local device that carries the connection. */
  readonly device: string;
  /** This side's IP address. */
  readonly localAddress: string;
  /** The peer's IP address. */
  readonly remoteAddress: string;
  /** The peer's port. */
  readonly remotePort: number;
  /** The private data that the client sent with its request. It is empty on the client's side. */
  readonly privateData: Buffer;
}

export type QueuePairChoice =
  QueuePairOptions | ((request: ConnectionRequest) => QueuePairOptions | Promise<QueuePairOptions>);

export interface ConnectOptions extends HandshakeOptions {
  /**
   * The server's name, or its IPv4 or IPv6 address. An RDMA device must be able to reach that
   * address.
   */
  host: string;
  /** The server's port. */
  port: number;
  /** The local IP address to connect from, which also picks the device. */
  sourceAddress?: string;
  /** The local port to connect from. Default: a free port. */
  sourcePort?: number;
  /** The IP type-of-service byte, or InfiniBand's class of service. */
  typeOfService?: number;
  /**
   * The options of the connection's queue pair, or a function that returns them once the device is
   * known.
   */
  queuePair?: QueuePairChoice;
}

export const CONNECT_KEYS = [
  'host',
  'port',
  'sourceAddress',
  'sourcePort',
  'typeOfService',
  'queuePair',
  ...HANDSHAKE_KEYS,
] as const;

/** @internal */
export type SettingsFor = (request: ConnectionRequest) => Promise<QueuePairSettings>;

/** @internal */
export interface Target extends Route {
  settingsFor: SettingsFor;
  handshake: Handshake;
}

/** @internal Options given as an object are checked and copied now. */
export function checkQueuePairChoice(choice: QueuePairChoice | undefined): SettingsFor {
  if (typeof choice === 'function') {
    return async (request) => {
      try {
        return checkQueuePairOptions(await choice(request), 'connection');
      } catch (thrown) {
        throw asError(thrown, 'queuePair');
      }
    };
  }
  const settings = checkQueuePairOptions(choice, 'connection');
  return () => Promise.resolve(settings);
}

/** @internal */
export function checkTarget(given: Partial<ConnectOptions>): Target {
  return {
    host: hostName('host', given.host),
    port: integer('port', given.port, 1, 65535),
    sourceAddress:
      given.sourceAddress === undefined
        ? undefined
        : ipAddress('sourceAddress', given.sourceAddress),
    sourcePort: optionalInteger('sourcePort', given.sourcePort, 0, 65535) || undefined,
    typeOfService: optionalInteger('typeOfService', given.typeOfService, 0, 255),
    settingsFor: checkQueuePairChoice(given.queuePair),
    handshake: checkHandshake(given, DEFAULT_HANDSHAKE),
  };
}

/** @internal */
export function requestOf(id: CmId, privateData: Buffer): ConnectionRequest {
  const { device, local, remote } = id.describe();
  return Object.freeze({
    device: device!,
    localAddress: local.address,
    remoteAddress: remote.address,
    remotePort: remote.port,
    privateData,
  });
}

async function prepare(id: CmId, address: string, target: Target): Promise<Connection> {
  await resolveRoute(id, address, target);
  const settings = await target.settingsFor(requestOf(id, Buffer.alloc(0)));
  return Connection.create(id, settings, target.handshake);
}

/** @internal */
export function resolveTarget(target: Target): Promise<Connection> {
  return tryAddresses(target, (id, address) => prepare(id, address, target));
}

/**
 * Prepares a connection to a server, without connecting yet. Post your receives, and then call
 * `conn.connect()`. The handshake options that you give here are the defaults of that call.
 */
export async function resolve(connectOptions: ConnectOptions): Promise<Connection> {
  return resolveTarget(checkTarget(options('options', connectOptions, CONNECT_KEYS)));
}

/** Connects to a server, and resolves with the connection once the server has accepted it. */
export async function connect(connectOptions: ConnectOptions): Promise<Connection> {
  const target = checkTarget(options('options', connectOptions, CONNECT_KEYS));
  return tryAddresses(target, async (id, address) => {
    const connection = await prepare(id, address, target);
    try {
      await connection.connect({ timeout: Infinity }); // The one deadline is running already.
      return connection;
    } catch (error) {
      if (connection.qp.isOpen) await connection.close();
      throw error;
    }
  });
}
