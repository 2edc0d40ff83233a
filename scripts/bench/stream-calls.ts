/** Benchmark H: the CPU of an echo and of an HTTP request at both ends, beside `node:net` on loopback. */
import { once } from 'node:events';
import * as http from 'node:http';
import * as tcp from 'node:net';
import * as rdma from '../../lib/net';
import { cpuEach } from './cpu';
import { alternate, handOver, ratioOf, type Table } from './report';

const ROUNDS = 21;
const SIZE = 64;
const [ECHOES, REQUESTS] = [6400, 1600];
const HOSTS = { tcp: '127.0.0.1', rdma: '192.0.2.1' };

type Kind = keyof typeof HOSTS;

interface Service {
  /** Makes this many calls on one connection, each after the last. */
  run(connection: number, count: number): Promise<void>;
  close(): void;
}

const payload = Buffer.alloc(SIZE);

async function echoService(kind: Kind, connections: number): Promise<Service> {
  const net = (kind === 'tcp' ? tcp : rdma) as typeof tcp;
  const server = net.createServer({ noDelay: true }, (peer) =>
    peer.on('data', (data) => peer.write(data)),
  );
  await once(server.listen(0, HOSTS[kind]), 'listening');
  const { port } = server.address() as tcp.AddressInfo;
  const sockets = Array.from({ length: connections }, () =>
    net.connect({ host: HOSTS[kind], port, noDelay: true }),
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
    close() {
      for (const socket of sockets) socket.end();
      server.close();
    },
  };
}

async function httpService(kind: Kind): Promise<Service> {
  const host = HOSTS[kind];
  const server = http.createServer({ keepAliveTimeout: 0 }, (_, response) => response.end(payload));
  await (kind === 'tcp'
    ? once(server.listen(0, host), 'listening')
    : rdma.serve(server, { host, port: 0 }));
  const { port } = server.address() as tcp.AddressInfo;
  const agent = new (kind === 'tcp' ? http.Agent : rdma.Agent)({ keepAlive: true });
  const get = (): Promise<void> =>
    new Promise((resolve) =>
      http.get({ host, port, agent }, (response) => response.resume().on('end', resolve)),
    );
  return {
    async run(_, count) {
      while (count-- > 0) await get();
    },
    close() {
      agent.destroy();
      server.close();
    },
  };
}

async function compare(
  open: typeof echoService,
  calls: number,
  connections: number,
  atMost: number,
): Promise<Table['rows'][0]> {
  const services = [await open('rdma', connections), await open('tcp', connections)];
  const [overRdma, overTcp] = services.map((service) =>
    cpuEach(calls, () =>
      Promise.all(
        Array.from({ length: connections }, (_, i) => service.run(i, calls / connections)),
      ),
    ),
  );
  await alternate(3, { overRdma, overTcp }); // while V8 compiles
  const times = await alternate(ROUNDS, { overRdma, overTcp });
  for (const service of services) service.close();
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
      ...(await compare(echoService, ECHOES, connections, 0.5)),
    });
  for (const connections of [1, 32])
    rows.push({
      work: 'keep-alive HTTP request',
      ...(await compare(httpService, REQUESTS, connections, 1)),
    });
  return [
    {
      title: `H. CPU ns at both ends, one call at a time on each connection: median (range) of ${ROUNDS}`,
      rows,
    },
  ];
}

handOver(main());
