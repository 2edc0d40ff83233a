/** Benchmark F: the CPU that a small call takes at both ends, on the simulated device and on TCP. */
import { once } from 'node:events';
import { createServer } from 'node:http';
import { createRequire } from 'node:module';
import type { AddressInfo } from 'node:net';
import { promisify } from 'node:util';
import * as grpc from '@grpc/grpc-js';
import { Pool } from 'undici';
import { connectChannel, listenChannels, type RequestHandler } from '../../lib/channel';
import { cpuEach } from './cpu';
import { DEPTH, inLanes, SIZE } from './forms';
import { alternate, handOver, ratioOf, type Table } from './report';

const ROUNDS = 21;
const LOOPBACK = '127.0.0.1';
const SIMULATED = '192.0.2.1';

const { empty } = createRequire(__filename)(process.argv[2]) as { empty: () => void };
const payload = Buffer.alloc(SIZE);

interface Service {
  /** Makes one call, and resolves with its reply. */
  call(): Promise<{ length: number }>;
  close(): Promise<unknown> | void;
}

async function overChannel(host: string, onRequest: RequestHandler): Promise<Service> {
  const common = { host, fallback: host === LOOPBACK ? ('tcp' as const) : undefined };
  const server = await listenChannels({ ...common, port: 0, onRequest });
  const channel = await connectChannel({ ...common, port: server.address().port });
  return { call: () => channel.request(payload), close: () => server.close() };
}

/** The messages are plain bytes, so that gRPC pays for no serialisation. */
async function overGrpc(): Promise<Service> {
  const same = (bytes: Buffer): Buffer => bytes;
  const path = '/bench/Echo';
  const server = new grpc.Server();
  const echo: grpc.handleUnaryCall<Buffer, Buffer> = ({ request }, reply) => reply(null, request);
  server.register(path, echo, same, same, 'unary');
  const bind = promisify(server.bindAsync.bind(server));
  const port = await bind(`${LOOPBACK}:0`, grpc.ServerCredentials.createInsecure());
  const direct = { 'grpc.enable_http_proxy': 0 };
  const client = new grpc.Client(`${LOOPBACK}:${port}`, grpc.credentials.createInsecure(), direct);
  return {
    call: () =>
      new Promise((resolve, reject) => {
        client.makeUnaryRequest(path, same, same, payload, (error, reply) =>
          error ? reject(error) : resolve(reply!),
        );
      }),
    close() {
      client.close();
      server.forceShutdown();
    },
  };
}

async function overHttp(): Promise<Service> {
  const server = createServer((request, response) => {
    const chunks: Buffer[] = [];
    request.on('data', (chunk: Buffer) => chunks.push(chunk));
    request.on('end', () => response.end(Buffer.concat(chunks)));
  });
  await once(server.listen(0, LOOPBACK), 'listening');
  const { port } = server.address() as AddressInfo;
  const pool = new Pool(`http://${LOOPBACK}:${port}`, { connections: DEPTH });
  return {
    async call() {
      const { body } = await pool.request({ path: '/', method: 'POST', body: payload });
      return Buffer.from(await body.arrayBuffer());
    },
    close: () => pool.close().then(() => server.close()),
  };
}

function emptyCalls(count: number): void {
  for (let i = 0; i < count; i++) empty();
}

async function main(): Promise<Table[]> {
  const services: Record<string, [Service, calls: number]> = {
    'a channel on the simulated device': [await overChannel(SIMULATED, (data) => data), 64_000],
    'the same, with a handler that returns a promise': [
      await overChannel(SIMULATED, (data) => Promise.resolve(data)),
      64_000,
    ],
    'a channel on TCP': [await overChannel(LOOPBACK, (data) => data), 64_000],
    '@grpc/grpc-js': [await overGrpc(), 3200],
    'undici and node:http': [await overHttp(), 3200],
  };
  const runs: Record<string, () => Promise<number>> = {
    empty: cpuEach(5e6, () => emptyCalls(5e6)),
  };
  for (const [name, [service, calls]] of Object.entries(services)) {
    if ((await service.call()).length !== SIZE) throw new Error(`${name} gave a wrong reply.`);
    runs[name] = cpuEach(calls, () => inLanes(calls, () => service.call()));
  }
  await alternate(3, runs); // while V8 compiles
  const { empty: unit, ...times } = await alternate(ROUNDS, runs);
  for (const [service] of Object.values(services)) await service.close();

  const [faster] = [times['@grpc/grpc-js'], times['undici and node:http']].sort(
    (a, b) => a.median - b.median,
  );
  const rows = Object.entries(times).map(([name, ns], index) => {
    const [cost, gain] = [ratioOf(ns, unit), ratioOf(faster, ns)];
    const hasTargets = index < 2;
    return {
      carrier: name,
      'CPU ns each': ns,
      'empty calls': hasTargets ? { value: cost, atMost: 150 } : cost,
      'calls per CPU second, to the faster on TCP': hasTargets
        ? { value: gain, atLeast: 10 }
        : gain,
    };
  });
  const title = `F. ${SIZE}-byte calls, ${DEPTH} in flight, both ends: median (range) of ${ROUNDS}`;
  return [{ title, rows }];
}

handOver(main());
