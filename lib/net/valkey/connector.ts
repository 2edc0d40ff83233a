import { options as knownOptions, wrongValue } from '../../core/arguments';
import { clearTimeout, setTimeout } from '../../core/realm';
import { checkRdmaOptions, RDMA_KEYS, type RdmaOptions } from '../options';
import type { Socket } from '../socket';
import { connect } from './socket';

/** For the option `Connector` of iovalkey and ioredis. */
export interface ConnectorClass {
  /** Their type for an instance has private members, and only `never` fits that. */
  new (clientOptions: unknown): never;
  /** Returns a connector whose sockets have these options. */
  with(options: RdmaOptions): ConnectorClass;
}

/** What it reads of the client's options. */
interface ClientOptions {
  host?: string;
  port?: number;
  family?: number;
  connectTimeout?: number;
  disconnectTimeout?: number;
  tls?: object;
  path?: string;
  sentinels?: unknown[];
}

function connectorWith(settings: RdmaOptions): ConnectorClass {
  class Connector {
    firstError: Error | undefined;

    readonly #options: ClientOptions;
    #socket: Socket | undefined;

    static with(options: RdmaOptions): ConnectorClass {
      return connectorWith({ ...settings, ...knownOptions('options', options, RDMA_KEYS) });
    }

    constructor(options: ClientOptions) {
      const refused = (['tls', 'path', 'sentinels'] as const).find((name) => options[name]);
      if (refused !== undefined)
        throw wrongValue(`node-rdma/valkey does not support the option ${refused}.`);
      this.#options = options;
    }

    check(): boolean {
      return true;
    }

    connect(): Promise<Socket> {
      return new Promise((resolve) => {
        const { host, port, family, connectTimeout: patience } = this.#options;
        // The client destroys the socket at its own timeout, and TCP must have its turn before that.
        const share = settings.fallback && patience ? patience / 2 : undefined;
        const connectTimeout = settings.connectTimeout ?? share;
        this.#socket = connect({ ...settings, connectTimeout, host, port, family });
        resolve(this.#socket.once('error', (error) => (this.firstError = error)));
      });
    }

    disconnect(): void {
      const socket = this.#socket;
      if (socket === undefined || socket.destroyed) return;
      if (socket.connecting) return void socket.destroy();
      const timer = setTimeout(() => socket.destroy(), this.#options.disconnectTimeout);
      socket.end().once('close', () => clearTimeout(timer));
    }
  }
  checkRdmaOptions(settings);
  return Connector as unknown as ConnectorClass;
}

export const Connector: ConnectorClass = connectorWith({});
