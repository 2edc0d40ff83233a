/**
 * iWARP runs on TCP's ports, and a siw client that a plain TCP server answers can crash its own
 * kernel. Probing first is no help, since a TCP probe can crash a siw server. These two guards
 * cover what can be known: servers on this machine, and this module's own TCP servers.
 */
import type { Socket } from 'node:net';
import { type Connection, listen, RdmaError } from '..';
import { isLoopback } from '../core/ip';
import { clearTimeout, setImmediate, setTimeout } from '../core/realm';
import { hasTcpListener } from '../drivers/tcp-table';

/** Whether `conn`, which is resolved, would reach a plain TCP server on this machine. */
export async function facesLocalTcpServer(conn: Connection): Promise<boolean> {
  const { transport, localAddress, remoteAddress: host, remotePort: port } = conn;
  if (transport !== 'iwarp' || localAddress !== host) return false;
  if (!(await hasTcpListener(port))) return false;
  // siw's listeners are among TCP's too, but only they hold the connection manager's port.
  try {
    await (await listen({ host, port })).close();
    return false;
  } catch (error) {
    const { code, syscall } = error as RdmaError;
    // Any other failure, such as a shortage, says nothing about who has the port.
    if (code !== 'ERR_RDMA_ADDRESS_IN_USE' && code !== 'ERR_RDMA_ADDRESS') throw error;
    return code === 'ERR_RDMA_ADDRESS' || syscall !== 'rdma_bind_addr';
  }
}

// The frames of iWARP's handshake, from RFC 5044: a key, flags, a revision, and private data.
const REQUEST_KEY = 'MPA ID Req Frame';
const TCP_ONLY = 'node-rdma: TCP only';
const REJECTION = Buffer.concat([
  Buffer.from('MPA ID Rep Frame'),
  Buffer.from([0x20, 1, 0, TCP_ONLY.length]),
  Buffer.from(TCP_ONLY),
]);

/** An iWARP client speaks as soon as it has connected. */
const FIRST_BYTES_WAIT_MS = 250;
const HANG_UP_WAIT_MS = 10_000;

/** Tells `onDecided` whether a new TCP connection may be served. An iWARP client is rejected. */
export function screenForIwarp(socket: Socket, onDecided: (mayBeServed: boolean) => void): void {
  if (isLoopback(socket.remoteAddress ?? '')) return onDecided(true);
  const decide = (): void => {
    clearTimeout(timer);
    socket.off('readable', decide).off('close', decide);
    if (socket.destroyed) return onDecided(false);
    const head = socket.readableLength > 0 ? (socket.read(socket.readableLength) as Buffer) : null;
    if (head?.toString('latin1', 0, REQUEST_KEY.length) === REQUEST_KEY) {
      socket.setTimeout(HANG_UP_WAIT_MS, () => socket.destroy());
      socket.on('end', () => socket.destroy()).resume();
      socket.unref().write(REJECTION);
      return onDecided(false);
    }
    // A copy, since reading may have joined chunks in Node's shared pool.
    if (head !== null) socket.unshift(Buffer.from(new Uint8Array(head).buffer));
    onDecided(true);
  };
  // The immediate lets bytes that came while the event loop was busy be read first.
  const onSilence = (): void => {
    setImmediate(() => socket.listenerCount('readable') > 0 && decide());
  };
  const timer = setTimeout(onSilence, FIRST_BYTES_WAIT_MS);
  socket.on('readable', decide).on('close', decide);
  socket.on('error', () => {}); // A client that fails so early was never a connection.
}

/** Whether a connect failed because `screenForIwarp` rejected it. */
export function wasToldToUseTcp(error: RdmaError): boolean {
  return error.privateData?.includes(TCP_ONLY) ?? false;
}
