import * as net from 'node:net';
import * as tls from 'node:tls';
import { options as knownOptions } from '../core/arguments';
import { checkRdmaOptions, RDMA_KEYS, type RdmaOptions } from './options';
import { connect, secureOrDestroy } from './socket';

/** The options of `node:tls` apply to `https:` origins. */
export interface ConnectorOptions extends RdmaOptions, tls.SecureContextOptions {
  servername?: string;
  rejectUnauthorized?: boolean;
  /** Offers HTTP/2, for an undici agent that has the same option. */
  allowH2?: boolean;
}

/** Those of `tls.connect()` that do not say where to connect. */
const TLS_KEYS =
  `allowPartialTrustChain ALPNProtocols ca cert certificateCompression checkServerIdentity
  ciphers clientCertEngine crl dhparam ecdhCurve enableTrace honorCipherOrder key maxVersion minDHSize
  minVersion passphrase pfx privateKeyEngine privateKeyIdentifier pskCallback rejectUnauthorized
  requestOCSP secureContext secureOptions secureProtocol servername session sessionIdContext
  sessionTimeout sigalgs ticketKeys`.split(/\s+/);
const KEYS = [...RDMA_KEYS, 'allowH2', ...TLS_KEYS] as (keyof ConnectorOptions)[];

/** As undici describes the origin. */
export interface Origin {
  hostname: string;
  protocol: string;
  port: string;
  servername?: string | null;
  localAddress?: string | null;
}

export type Connector = (
  origin: Origin,
  done: (...result: [error: null, socket: net.Socket] | [error: Error, socket: null]) => void,
) => void;

/** Returns a function that opens this module's sockets, for the option `connect` of undici's agents, pools and clients. */
export function connector(options: ConnectorOptions = {}): Connector {
  const settings = checkRdmaOptions(knownOptions('options', options, KEYS));
  const given = { ...options };
  return ({ hostname: host, protocol, port, servername, localAddress }, done) => {
    const isSecure = protocol === 'https:';
    const socket = connect({
      ...settings,
      host,
      port: port || (isSecure ? 443 : 80),
      localAddress: localAddress ?? undefined,
      noDelay: true,
      keepAlive: true,
    });
    const secured = (): tls.TLSSocket =>
      tls.connect({
        ALPNProtocols: given.allowH2 ? ['http/1.1', 'h2'] : ['http/1.1'],
        servername: servername || (net.isIP(host) === 0 ? host : undefined),
        ...given,
        host,
        socket,
      });
    const outer = isSecure ? secureOrDestroy(socket, secured) : socket;
    const fail = (error: Error): void => done(error, null);
    outer.once('error', fail).once(isSecure ? 'secureConnect' : 'connect', () => {
      done(null, outer.off('error', fail));
    });
  };
}
