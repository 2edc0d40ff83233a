import dns, { type LookupAddress } from 'node:dns';
import { isIP, type LookupFunction, Socket as NodeSocket, type TcpNetConnectOpts } from 'node:net';
import { PLAIN_TCP } from '../../core/plain-tcp';
import { nextTick } from '../../core/realm';
import { isUnderTls, replaceHandle } from '../../internals/tcp-socket';
import { readOverloads, type SocketConnectOptions } from '../options';
import { Socket } from '../socket';
import { findPeer, type Peer } from './lists';
import { reportOnce } from './report';

type Options = TcpNetConnectOpts & SocketConnectOptions & Record<string | symbol, unknown>;

/** A host without RDMA ignores RoCE. TCP must have its turn within the usual 10 s of a client. */
const CONNECT_TIMEOUT_MS = 4000;

/** Tracers have been told of the socket that the program sees. */
class InnerSocket extends Socket {
  protected override announce(): void {}
}

/** `found` has the addresses to dial by the time that Node would dial. */
function move(socket: NodeSocket, options: Options, peer: Peer, found: LookupAddress[]): void {
  const inner = new InnerSocket({ fallback: 'tcp', connectTimeout: CONNECT_TIMEOUT_MS });
  inner.once('connect', () => {
    const { fallbackReason } = inner;
    if (fallbackReason) reportOnce(peer.entry, 'is reached by TCP', fallbackReason.message);
    else reportOnce(peer.entry, 'is reached by RDMA');
  });
  const { host, port, localAddress, localPort, typeOfService } = options;
  const { autoSelectFamily, autoSelectFamilyAttemptTimeout } = options;
  replaceHandle(socket, inner, () => {
    try {
      inner.connect({
        ...{ host, port, localAddress, localPort, typeOfService },
        ...{ autoSelectFamily, autoSelectFamilyAttemptTimeout },
        blockList: (socket as Pick<SocketConnectOptions, 'blockList'>).blockList,
        lookup: (_host, _options, onFound) => onFound(null, found),
      });
    } catch (error) {
      inner.destroy(error as Error);
    }
  });
}

/**
 * Gives Node only the first of the addresses that `choose` keeps, so that Node dials once, on the
 * handle that the socket has by then. If `choose` keeps none, Node gets the whole answer.
 */
function lookUpAndChoose(
  lookup: LookupFunction,
  choose: (all: LookupAddress[]) => LookupAddress[],
): LookupFunction {
  return (host, options, onFound) =>
    lookup(host, options, (error, address, family) => {
      if (error) return onFound(error, address, family);
      const [first] = choose(Array.isArray(address) ? address : [{ address, family: family! }]);
      onFound(null, first && Array.isArray(address) ? [first] : address, family);
    });
}

/** Makes `connect()` to one of these peers use RDMA where it can. */
export function moveClients(everyPeer: Peer[]): void {
  // eslint-disable-next-line @typescript-eslint/unbound-method -- it is called on the socket
  const connectByTcp = NodeSocket.prototype.connect as (...args: unknown[]) => NodeSocket;
  NodeSocket.prototype.connect = function connect(this: NodeSocket, ...args: unknown[]) {
    // net.connect() passes its arguments as one list.
    const list = Array.isArray(args[0]) ? (args[0] as unknown[]) : args;
    const [options, onConnect] = readOverloads<Options>(list);
    const host = options.host || 'localhost';
    const peers = everyPeer.filter(({ port }) => (port ?? +options.port) === +options.port);
    if (options[PLAIN_TCP] || options.path || typeof host !== 'string')
      return connectByTcp.apply(this, args);
    const named = findPeer(peers, host);
    const mayResolveToPeer = isIP(host) === 0 && peers.some(({ addresses }) => addresses);
    if (named === undefined && !mayResolveToPeer) return connectByTcp.apply(this, args);

    const found: LookupAddress[] = [];
    const choose = (all: LookupAddress[]): LookupAddress[] => {
      const peerOf = ({ address }: LookupAddress): Peer | undefined =>
        named ?? (isIP(address) === 0 ? undefined : findPeer(peers, address));
      found.push(...all.filter(peerOf));
      if (named || found.length === 0 || !this.connecting) return found;
      const peer = peerOf(found[0])!;
      if (!isUnderTls(this)) return (move(this, options, peer, found), found);
      const reason = `TLS began before ${host} was resolved. List that name in NODE_RDMA_CONNECT.`;
      reportOnce(peer.entry, 'is reached by TCP', reason);
      return [];
    };
    const lookup = lookUpAndChoose(options.lookup ?? dns.lookup, choose);
    // A lookup may answer within the call, and Node would then dial before the move.
    const later: LookupFunction = (...query) => nextTick(lookup, ...query);
    connectByTcp.call(this, { ...options, lookup: later }, onConnect);
    if (named !== undefined && this.connecting) move(this, options, named, found);
    return this;
  };
}
