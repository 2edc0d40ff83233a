/** Finds a port that is free for RDMA and for TCP. */
import { createServer } from 'node:net';
import { ignore } from './errors';
import { addressInfo, type AddressInfo } from './ip';
import { native, nativeDevices } from './native';
import { plainTcp } from './plain-tcp';

/** RDMA and TCP each pick a free port without regard for the other, though siw needs both. */
const ATTEMPTS = 16;

/** For port 0, calls `listen` again while it fails with the code `taken`. */
export async function retryFreePort<T>(
  port: number,
  taken: string,
  listen: () => Promise<T>,
): Promise<T> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await listen();
    } catch (error) {
      const { code } = error as NodeJS.ErrnoException;
      if (code !== taken || port !== 0 || attempt === ATTEMPTS) throw error;
    }
  }
}

/** Ports that a server has been given, and has yet to bind. */
const promised = new Set<number>();

export function promisePort(port: number, until: Promise<unknown>): void {
  promised.add(port);
  void until.catch(ignore).then(() => promised.delete(port));
}

/** With no host, Node binds within the call, and frees the port within `close()`. */
function probeTcp(port: number): AddressInfo | undefined {
  const server = createServer()
    .on('error', ignore)
    .listen({ ...plainTcp, port, exclusive: true });
  const address = server.address() as AddressInfo | null;
  server.close();
  return address ?? undefined;
}

function isFreeForRdma(port: number): boolean {
  try {
    return native().isPortFree({ address: '0.0.0.0', port });
  } catch {
    return false; // Listening will say why.
  }
}

/**
 * Tells at once which address a server with no host will have, as `node:net` does: `port`, or any
 * for 0. Undefined if there is none, or no way to listen.
 */
export function findFreePort(port: number, mayUseTcp: boolean): AddressInfo | undefined {
  const hasRdma = nativeDevices().length > 0;
  if (!hasRdma && !mayUseTcp) return undefined;
  const isFree = (port: number): boolean =>
    !promised.has(port) && (!hasRdma || isFreeForRdma(port));
  if (port !== 0 && !isFree(port)) return undefined;
  // A siw client may be dialling a fixed port, and must not meet a TCP server there.
  if (port !== 0) return hasRdma ? addressInfo('::', port) : probeTcp(port);
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    const address = probeTcp(0);
    if (address === undefined || isFree(address.port)) return address;
  }
  return undefined;
}
