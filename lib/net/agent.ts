import * as http from 'node:http';
import * as https from 'node:https';
import type { Duplex } from 'node:stream';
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
    return super.createConnection({ ...options, socket } as typeof options) as Duplex;
  }
}
