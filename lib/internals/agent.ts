import type { Agent, ClientRequest, ClientRequestArgs } from 'node:http';
import type { Duplex } from 'node:stream';

/** What every agent has, and Node's documentation leaves out. */
interface Pool extends Agent {
  readonly options: ClientRequestArgs;
  readonly scheduling: 'fifo' | 'lifo';
  addRequest(request: ClientRequest, options: ClientRequestArgs, ...rest: unknown[]): void;
}

/**
 * Has agents of this class call `isGone` with the idle socket that a request is about to get. If
 * `isGone` destroys the socket and returns true, the next idle socket is checked.
 */
export function checkBeforeReuse(Class: typeof Agent, isGone: (socket: Duplex) => boolean): void {
  const base = Object.getPrototypeOf(Class.prototype) as Pool;
  (Class.prototype as Pool).addRequest = function (request, options, ...rest) {
    const { host, port } = { ...options, ...this.options };
    const origin = `${host || 'localhost'}:${port ?? ''}:`;
    for (const [name, sockets = []] of Object.entries(this.freeSockets)) {
      if (!name.startsWith(origin)) continue;
      // Node takes the first in this order that is not destroyed.
      if (this.scheduling === 'fifo') sockets.find((each) => !isGone(each));
      else sockets.findLast((each) => !isGone(each));
    }
    base.addRequest.call(this, request, options, ...rest);
  };
}
