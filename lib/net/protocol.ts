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
    path: { typeOfService: settings.typeOfService, ackTimeout: settings.ackTimeout },
    queuePair: queuePairFor(settings),
    checkRequest: decodeRecord,
    overRdma: (conn, signal) =>
      RsocketWire.prepare(conn, settings).then((wire) => RdmaCarrier.open(conn, wire, signal)),
    overTcp: (socket, reason) => new TcpCarrier(socket, reason),
    explain: streamError,
  };
}
