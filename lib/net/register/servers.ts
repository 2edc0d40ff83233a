import { Server } from 'node:net';
import { lacksPrimary } from '../../core/cluster';
import { isLoopback } from '../../core/ip';
import { PLAIN_TCP } from '../../core/plain-tcp';
import { listensForWorkers } from '../../internals/cluster';
import { type ListenOptions, readOverloads } from '../options';
import { listenFor } from '../serve';
import { nameOf } from './lists';
import { reportOnce } from './report';

type Options = ListenOptions & Record<string | symbol, unknown>;

const NOT_A_PORT = ['path', 'fd', 'handle', '_handle'];
const NO_PRIMARY =
  "This cluster's primary has not loaded node-rdma, so its workers cannot share the port.";

function isListed(options: Options, ports: Set<number>): boolean {
  if (options[PLAIN_TCP] || NOT_A_PORT.some((key) => options[key] !== undefined)) return false;
  const host = String(options.host ?? '');
  return ports.has(Number(options.port)) && !isLoopback(host) && nameOf(host) !== 'localhost';
}

/** Makes `listen()` on one of these ports listen by RDMA too. */
export function moveServers(ports: Set<number>): void {
  // eslint-disable-next-line @typescript-eslint/unbound-method -- it is called on the server
  const listenByTcp = Server.prototype.listen as (this: Server, ...args: unknown[]) => Server;
  Server.prototype.listen = function listen(this: Server, ...args: unknown[]): Server {
    const [given, onListening] = readOverloads<Options>(args);
    if (!isListed(given, ports) || listensForWorkers(this)) return listenByTcp.apply(this, args);
    const { port, host, ipv6Only, reusePort, exclusive, signal } = given;
    const backlog = Number(given.backlog) || args.slice(1).find((each) => typeof each === 'number');
    const where = { port, host, backlog, ipv6Only, reusePort, exclusive, signal };
    const subject = `port ${Number(port)}`;
    const stayOnTcp = (reason: string): Server => {
      reportOnce(subject, 'stays on TCP', reason);
      return listenByTcp.call(this, where);
    };
    if (lacksPrimary() && !exclusive) stayOnTcp(NO_PRIMARY);
    else
      listenFor(
        this,
        { ...where, fallback: 'tcp' },
        {
          onListening({ acceptor }) {
            const { fallbackReason, listensByTcp } = acceptor!;
            if (fallbackReason) reportOnce(subject, 'stays on TCP', fallbackReason.message);
            else if (listensByTcp) reportOnce(subject, 'listens by RDMA and by TCP');
            else
              reportOnce(
                subject,
                'listens by RDMA alone',
                'iWARP or another thread holds the TCP port.',
              );
          },
          // If the port is taken or forbidden, Node then reports that in its own way.
          onFailure: (error) => stayOnTcp(error.message),
          onClosed() {},
        },
      );
    return onListening ? this.once('listening', onListening) : this;
  };
}
