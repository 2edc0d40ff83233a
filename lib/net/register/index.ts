/**
 * `node --import node-rdma/register app.js` moves the ports in NODE_RDMA_LISTEN and the peers in
 * NODE_RDMA_CONNECT to RDMA, with TCP as the fallback.
 */
import { Server } from 'node:net';
import { moveClients } from './clients';
import { readPeers, readPorts } from './lists';
import { moveServers } from './servers';

/** Node's own exit code for an invalid argument. */
const INVALID_ARGUMENT = 9;
/** A program and its dependencies may each have a copy of this package. */
const REGISTERED = Symbol.for('node-rdma.registered');

function register(): void {
  const ports = readPorts(process.env.NODE_RDMA_LISTEN);
  const peers = readPeers(process.env.NODE_RDMA_CONNECT);
  Object.defineProperty(Server, REGISTERED, { value: true });
  if (ports.size > 0) moveServers(ports);
  if (peers.length > 0) moveClients(peers);
}

try {
  if (!(REGISTERED in Server)) register();
} catch (error) {
  console.error('node-rdma: %s', (error as Error).message);
  process.exit(INVALID_ARGUMENT);
}
