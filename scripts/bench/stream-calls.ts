/** Benchmark H: the CPU of an echo and of an HTTP request between two processes, beside `node:net` on loopback. */
import { once } from 'node:events';
import * as http from 'node:http';
import * as tcp from 'node:net';
import * as rdma from '../../lib/net';
import { cpuEach } from './cpu';
import { alternate, handOver, ratioOf, type Table } from './report';
import { announce, type NodeServer, startNodeServer } from './servers';

const ROUNDS = 21;
const SIZE = 64;
const [ECHOES, REQUESTS] = [6400, 1600];
const HOSTS = { tcp: '127.0.0.1', rdma: '192.0.2.1' };

type Kind = keyof typeof HOSTS;

interface Client {
  /** Makes `count` calls on one connection, one after another. */
  run(connection: number, count: number): Promise<void>;
  close(): void;
}

const payload = Buffer.alloc(SIZE);

const netFor = (kind: Kind): typeof tcp => (kind === 'tcp' ? tcp : rdma) as typeof tcp;

async function serve(kind: Kind, work: string): Promise<void> {
  const host = HOSTS[kind];
  const server =
    work === 'echo'
      ? netFor(kind).createServer({ noDelay: true }, (peer) =>
          peer.on('data', (data) => peer.write(data)),
        )
      : http.createServer({ keepAliveTimeout: 0 }, (_, response) => response.end(payload));
  if (kind === 'rdma' && work === 'http')
    await rdma.serve(server as http.Server, { host, port: 0 });
  else await once(server.listen(0, host), 'listening');
  announce((server.address() as tcp.AddressInfo).port);
}

function echoClient(kind: Kind, port: number, connections: number): Client {
  const sockets = Array.from({ length: connections }, () =>
    netFor(kind).connect({ host: HOSTS[kind], port, noDelay: true }),
  );
  return {
    run: (connection, count) =>
      new Promise((resolve) => {
        const socket = sockets[connection];
        const onData = (): void => {
          if (--count > 0) return void socket.write(payload);
          socket.off('data', onData);
          resolve();
        };
        socket.on('data', onData).write(payload);
      }),
    close: () => sockets.forEach((socket) => socket.destroy()),
  };
}

function httpClient(kind: Kind, port: number): Client {
  const host = HOSTS[kind];
  const agent = new (kind === 'tcp' ? http.Agent : rdma.Agent)({ keepAlive: true });
  const get = (): Promise<void> =>
    new Promise((resolve) =>
      http.get({ host, port, agent }, (response) => response.resume().on('end', resolve)),
    );
  return {
    async run(_, count) {
      while (count-- > 0) await get();
    },
    close: () => agent.destroy(),
  };
}

async function compare(
  work: 'echo' | 'http',
  calls: number,
  connections: number,
  atMost: number,
): Promise<Table['rows'][0]> {
  using rdmaServer = await startNodeServer(__filename, 'rdma', work);
  using tcpServer = await startNodeServer(__filename, 'tcp', work);
  const clients: Client[] = [];
  const contender = (kind: Kind, server: NodeServer): (() => Promise<number>) => {
    const client = (work === 'echo' ? echoClient : httpClient)(kind, server.port, connections);
    clients.push(client);
    const run = (_: unknown, i: number): Promise<void> => client.run(i, calls / connections);
    return cpuEach(calls, () => Promise.all(Array.from({ length: connections }, run)), server);
  };
  const [overRdma, overTcp] = [contender('rdma', rdmaServer), contender('tcp', tcpServer)];
  await alternate(3, { overRdma, overTcp }); // while V8 compiles
  const times = await alternate(ROUNDS, { overRdma, overTcp });
  for (const client of clients) client.close();
  return {
    connections,
    'node-rdma/net': times.overRdma,
    'node:net': times.overTcp,
    ratio: { value: ratioOf(times.overRdma, times.overTcp), atMost },
  };
}

async function main(): Promise<Table[]> {
  const rows = [];
  for (const connections of [1, 32])
    rows.push({
      work: `${SIZE}-byte echo`,
      ...(await compare('echo', ECHOES, connections, 0.5)),
    });
  for (const connections of [1, 32])
    rows.push({
      work: 'keep-alive HTTP request',
      ...(await compare('http', REQUESTS, connections, 1)),
    });
  return [
    {
      title: `H. CPU ns of both processes, one call at a time on each connection: median (range) of ${ROUNDS}`,
      rows,
    },
  ];
}

if (process.argv[2] === 'serve') void serve(process.argv[3] as Kind, process.argv[4]);
else handOver(main());
