/// <reference lib="esnext.disposable" preserve="true" />
import { callable } from './callable';
import { Server as ServerClass } from './server';
import { Socket as SocketClass } from './socket';

export {
  BlockList,
  getDefaultAutoSelectFamily,
  getDefaultAutoSelectFamilyAttemptTimeout,
  isIP,
  isIPv4,
  isIPv6,
  setDefaultAutoSelectFamily,
  setDefaultAutoSelectFamilyAttemptTimeout,
  SocketAddress,
} from 'node:net';

export type { AddressInfo } from '..';
export { Agent, type AgentOptions, HttpsAgent, type HttpsAgentOptions } from './agent';
export type { StreamTransport } from './carrier';
export { type Connector, connector, type ConnectorOptions, type Origin } from './connector';
export type {
  ConnectOptions,
  KeepAliveOptions,
  ListenOptions,
  OnReadOptions,
  RdmaOptions,
  ServerOptions,
  SocketConnectOptions,
  SocketOptions,
} from './options';
export { serve, type ServeOptions } from './serve';
export {
  type ConnectionListener,
  createServer,
  type DroppedConnection,
  type ServerEvents,
} from './server';
export type { SocketStats } from './stats';
export { connect, connect as createConnection } from './socket';

export type Server = ServerClass;
export const Server = callable(ServerClass);
export type Socket = SocketClass;
export const Socket = callable(SocketClass);
/** The old name of `Socket`. */
export const Stream = Socket;
