import type { RdmaError } from '../..';
import { options as knownOptions } from '../../core/arguments';
import type { Protocol } from '../../transport/protocol';
import type { StreamCarrier } from '../carrier';
import { type ConnectOptions, RDMA_KEYS, type RdmaSettings, TUNING_KEYS } from '../options';
import { streamProtocol } from '../protocol';
import { RdmaCarrier } from '../rdma-carrier';
import { Socket } from '../socket';
import { queuePairFor, ValkeyWire } from './wire';

const DEFAULT_PORT = 6379;
const KEYS = [
  ...(['host', 'port', 'localAddress', 'localPort', 'family', 'hints', 'lookup'] as const),
  ...([
    'autoSelectFamily',
    'autoSelectFamilyAttemptTimeout',
    'timeout',
    'signal',
    'onread',
  ] as const),
  ...([
    'allowHalfOpen',
    'highWaterMark',
    'readableHighWaterMark',
    'writableHighWaterMark',
  ] as const),
  ...RDMA_KEYS,
  ...TUNING_KEYS,
];

class ValkeySocket extends Socket {
  protected override protocolFor(settings: RdmaSettings): Protocol<StreamCarrier> {
    const usual = streamProtocol(settings);
    return {
      ...usual,
      queuePair: queuePairFor(settings),
      overRdma: (conn, signal) =>
        ValkeyWire.prepare(conn, settings).then((wire) => RdmaCarrier.open(conn, wire, signal)),
      // No errno says this.
      explain: (call, error, where) =>
        (error as RdmaError).code === 'ERR_RDMA_UNSUPPORTED'
          ? error
          : usual.explain(call, error, where),
    };
  }
}

/** Gives a socket that carries RESP to a Valkey server's `rdma-port`, by default 6379. */
export function connect(options: Partial<ConnectOptions> = {}, onConnect?: () => void): Socket {
  const socket = new ValkeySocket(knownOptions('options', options, KEYS));
  if (options.timeout) socket.setTimeout(options.timeout);
  return socket.connect({ ...options, port: options.port ?? DEFAULT_PORT }, onConnect);
}
