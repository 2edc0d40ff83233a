/// <reference lib="esnext.disposable" preserve="true" />
export { BlockList, isIP, isIPv4, isIPv6, SocketAddress } from 'node:net';

export type { AddressInfo } from '..';
export { Agent, type AgentOptions, HttpsAgent, type HttpsAgentOptions } from './agent';
export type { StreamTransport } from './carrier';
export type {
  ConnectOptions,
  ListenOptions,
  OnReadOptions,
  RdmaOptions,
  ServerOptions,
  SocketConnectOptions,
  SocketOptions,
} from './options';
export {
  type ConnectionListener,
  createServer,
  type DroppedConnection,
  Server,
  type ServerEvents,
} from './server';
export { connect, connect as createConnection, Socket } from './socket';
