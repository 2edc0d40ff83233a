/** When a connection may use TCP, and how a server sends its client there. */
import { type Connection, RdmaError } from '..';
import { within } from '../core/waiting';

/** How long a failure waits for its teardown, which a silent iWARP peer can hold up. */
const CLOSE_WAIT_MS = 500;

/** The private data of a rejection by a server that has no room for the client, but listens by TCP. */
export const USE_TCP = Buffer.from('node-rdma: full, use TCP');

/** Whether the budget or the memlock limit refused, which neither does for TCP. */
export function isOutOfRoom(error: unknown): error is RdmaError {
  return (
    error instanceof RdmaError &&
    (error.code === 'ERR_RDMA_BUDGET' || error.code === 'ERR_RDMA_MEMLOCK')
  );
}

export function serverWasFull({ privateData, reason }: RdmaError): RdmaError | undefined {
  if (!privateData?.includes(USE_TCP)) return undefined;
  const message = 'The server has reached its RDMA budget or memlock limit.';
  const hint = "Raise them there, or connect with fallback: 'tcp'.";
  return new RdmaError('ERR_RDMA_REJECTED', message, { reason, privateData, hint });
}

export function loopbackReason(address: string): RdmaError {
  return new RdmaError(
    'ERR_RDMA_NO_ROUTE',
    `No RDMA device carries the loopback address ${address}.`,
    {
      hint: 'To reach this machine by RDMA, use the address of its RDMA interface.',
    },
  );
}

export function clientsChoice(): RdmaError {
  return new RdmaError(
    'ERR_RDMA_NOT_CONNECTED',
    'The client came by TCP, though this server listens by RDMA too.',
    {
      hint: "If it is node-rdma's, its own fallbackReason says why.",
    },
  );
}

/** Ends a connection on which no protocol could be set up. */
export async function abandon(conn: Connection, privateData?: Uint8Array): Promise<void> {
  if (conn.state === 'requested') void conn.reject({ privateData });
  else conn.destroy();
  await within(CLOSE_WAIT_MS, conn.closed);
}
