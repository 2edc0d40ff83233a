import type { Protocol } from '../transport/protocol';
import type { StreamCarrier } from './carrier';
import { streamError } from './errors';
import type { RdmaSettings } from './options';
import { RdmaCarrier } from './rdma-carrier';
import { decodeRecord } from './rsocket/protocol';
import { queuePairFor, RsocketWire } from './rsocket/wire';
import { TcpCarrier } from './tcp/carrier';

export function streamProtocol(settings: RdmaSettings): Protocol<StreamCarrier> {
  return {
    fallback: settings.fallback,
    timeout: settings.connectTimeout,
    queuePair: queuePairFor(settings),
    checkRequest: decodeRecord,
    overRdma: (conn, signal) =>
      RdmaCarrier.open(conn, (owner) => new RsocketWire(conn, owner, settings), signal),
    overTcp: (socket, reason) => new TcpCarrier(socket, reason),
    explain: streamError,
  };
}
