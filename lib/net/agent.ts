import http from 'node:http';
import https from 'node:https';
import type { Duplex } from 'node:stream';
import type { TLSSocket } from 'node:tls';
import { checkRdmaOptions, type ConnectOptions, type RdmaOptions } from './options';
import { connect } from './socket';

export interface AgentOptions extends http.AgentOptions, RdmaOptions {}
export interface HttpsAgentOptions extends https.AgentOptions, RdmaOptions {}

/** An `http.Agent` whose connections are this module's. */
export class Agent extends http.Agent {
  constructor(options: AgentOptions = {}) {
    checkRdmaOptions(options);
    super(options);
  }

  /** @internal Its options are the agent's and the request's together. */
  override createConnection(options: http.ClientRequestArgs): Duplex {
    return connect(options as ConnectOptions);
  }
}

/** The same for `node:https`. */
export class HttpsAgent extends https.Agent {
  constructor(options: HttpsAgentOptions = {}) {
    checkRdmaOptions(options);
    super(options);
  }

  /** @internal */
  override createConnection(options: https.RequestOptions): Duplex {
    const socket = connect({ ...options, timeout: undefined } as ConnectOptions);
    const secure = super.createConnection({ ...options, socket } as typeof options) as TLSSocket;
    // TLS passes these on only to a real net.Socket, and an idle connection must not hold the process.
    return Object.assign(secure, {
      ref: () => (socket.ref(), secure),
      unref: () => (socket.unref(), secure),
      setKeepAlive: (enable?: boolean, delay?: number) => (
        socket.setKeepAlive(enable, delay),
        secure
      ),
    });
  }
}
