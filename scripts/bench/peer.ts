/** The server process of benchmarks B and C. Each client names its workload in its private data. */
import { connect, type Connection, listen, type QueuePairOptions } from '../../lib';
import { announce, startNodeServer } from './servers';
import { RECEIVE_DEPTH, serve, type Workload } from './workloads';

export interface Peer extends Disposable {
  /** With no workload, the connection has the default options and stays idle. */
  connect(workload?: Workload): Promise<Connection>;
}

const TIMEOUT_MS = 300_000;

function queuePairFor(workload: Workload | undefined): QueuePairOptions {
  if (workload === undefined) return {};
  return { maxRecvWr: RECEIVE_DEPTH, manual: workload.kind === 'polledRoundTrip' };
}

function workloadIn(privateData: Buffer): Workload | undefined {
  const [kind, size, operations] = privateData.toString().split(' ');
  if (size === undefined) return undefined;
  return { kind: kind as Workload['kind'], size: Number(size), operations: parseInt(operations) };
}

export async function startPeer(host: string, isInThisProcess = false): Promise<Peer> {
  const server = await (isInThisProcess ? startServer(host) : startNodeServer(__filename, host));
  return {
    connect: (workload) =>
      connect({
        host,
        port: server.port,
        timeout: TIMEOUT_MS,
        queuePair: queuePairFor(workload),
        privateData: Buffer.from(
          workload ? `${workload.kind} ${workload.size} ${workload.operations}` : '',
        ),
      }),
    [Symbol.dispose]: () => server[Symbol.dispose](),
  };
}

async function startServer(host: string): Promise<Disposable & { port: number }> {
  const listener = await listen({
    host,
    port: 0,
    timeout: TIMEOUT_MS,
    queuePair: ({ privateData }) => queuePairFor(workloadIn(privateData)),
  });
  void (async () => {
    for await (const conn of listener) {
      const workload = workloadIn(conn.privateData);
      void (workload ? serve(conn, workload) : conn.accept());
    }
  })();
  return { port: listener.address().port, [Symbol.dispose]: () => listener.destroy() };
}

if (require.main === module) void startServer(process.argv[3]).then(({ port }) => announce(port));
