import type { Protocol } from '../transport/protocol';
import type { StreamCarrier } from './carrier';
import { streamError } from './errors';
import type { RdmaSettings } from './options';
import { queuePairFor, RsocketCarrier } from './rsocket/carrier';
import { decodeRecord } from './rsocket/protocol';
import { TcpCarrier } from './tcp/carrier';

export function streamProtocol(settings: RdmaSettings): Protocol<StreamCarrier> {
  return {
    fallback: settings.fallback,
    timeout: settings.connectTimeout,
    queuePair: queuePairFor(settings),
    checkRequest: decodeRecord,
    overRdma: (conn, signal) => RsocketCarrier.open(conn, settings, signal),
    overTcp: (socket) => new TcpCarrier(socket),
    explain: streamError,
  };
}
