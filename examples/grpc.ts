/** Carries @grpc/grpc-js over RDMA. It patches nothing. */
import { once } from 'node:events';
import * as tcp from 'node:net';
import * as grpc from '@grpc/grpc-js';
import * as net from '../lib/net';

/** In place of `server.bindAsync()`. To stop, close the result and shut the server down. */
export async function serveGrpc(
  server: grpc.Server,
  options: net.ServeOptions,
): Promise<net.Server> {
  const injector = server.createConnectionInjector(grpc.ServerCredentials.createInsecure());
  const listener = net.createServer(options, (socket) => injector.injectConnection(socket));
  await once(listener.listen(options), 'listening');
  return listener;
}

/** grpc-js always dials by TCP, and then lets the credentials exchange the socket, as for TLS. */
class OverRdma extends grpc.ChannelCredentials {
  constructor(private readonly options: net.ConnectOptions) {
    super();
  }

  _isSecure(): boolean {
    return false;
  }

  _equals(other: grpc.ChannelCredentials): boolean {
    return other === this;
  }

  _createSecureConnector(): grpc.experimental.SecureConnector {
    return {
      connect: async (dialled) => {
        dialled.destroy();
        const socket = net.connect(this.options);
        await once(socket, 'connect');
        return { socket, secure: false };
      },
      waitForReady: () => Promise.resolve(),
      getCallCredentials: () => grpc.CallCredentials.createEmpty(),
      destroy() {},
    };
  }
}

let decoy: Promise<string> | undefined;

/** A port on loopback for that dial, over which no byte goes. */
async function openDecoy(): Promise<string> {
  const server = tcp.createServer((socket) => socket.destroy()).unref();
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return `127.0.0.1:${(server.address() as tcp.AddressInfo).port}`;
}

/** The arguments of a client's constructor: `new Greeter(...(await reachGrpc({ host, port })))`. */
export async function reachGrpc(
  options: net.ConnectOptions,
): Promise<[string, grpc.ChannelCredentials, grpc.ClientOptions]> {
  const settings = {
    'grpc.default_authority': `${options.host}:${options.port}`,
    'grpc.enable_http_proxy': 0,
  };
  return [await (decoy ??= openDecoy()), new OverRdma(options), settings];
}
