/** Benchmark I: the CPU of opening and closing connections, and of keep-alive on many channels. */
import { once } from 'node:events';
import * as tcp from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect, listen } from '../../lib';
import { type Channel, connectChannel, listenChannels } from '../../lib/channel';
import * as rdma from '../../lib/net';
import { cpuEach } from './cpu';
import { alternate, handOver, ratioOf, type Table } from './report';

const host = '192.0.2.1';
const [ROUNDS, CONNECTIONS] = [15, 128];
const [CHANNELS, CHANNEL_ROUNDS] = [4000, 5];
/**
 * This wait is longer than the default keep-alive interval, so every channel has begun to probe.
 */
const IDLE_MS = 6000;

/** Opens one connection, and closes it. */
type Cycle = () => Promise<unknown>;

async function verbs(): Promise<Cycle> {
  const listener = (await listen({ host, port: 0 })).unref();
  const { port } = listener.address();
  const serve = async (): Promise<unknown> => {
    const conn = await listener.getRequest();
    await conn.accept();
    return conn.closed;
  };
  return () => Promise.all([serve(), connect({ host, port }).then((conn) => conn.close())]);
}

async function channels(): Promise<Cycle> {
  const { port } = (await listenChannels({ host, port: 0 })).unref().address();
  return async () => (await connectChannel({ host, port })).close();
}

async function sockets(net: typeof tcp, host: string): Promise<Cycle> {
  const server = net.createServer((socket) => socket.resume());
  await once(server.listen(0, host).unref(), 'listening');
  const { port } = server.address() as tcp.AddressInfo;
  return () => once(net.connect({ host, port }).end().resume(), 'close');
}

async function openAndClose(atOnce: number): Promise<Table> {
  const each = (cycle: Cycle): (() => Promise<number>) =>
    cpuEach(CONNECTIONS, () =>
      Promise.all(
        Array.from({ length: atOnce }, async () => {
          for (let i = 0; i < CONNECTIONS / atOnce; i++) await cycle();
        }),
      ),
    );
  const contenders = {
    '`node:net`': each(await sockets(tcp, '127.0.0.1')),
    verbs: each(await verbs()),
    channel: each(await channels()),
    socket: each(await sockets(rdma as unknown as typeof tcp, host)),
  };
  const targets: Record<string, number> = { verbs: 4, channel: 6, socket: 8 };
  await alternate(5, contenders); // while V8 compiles
  const times = await alternate(ROUNDS, contenders);
  return {
    title: `I. CPU ns at both ends to open and close a connection, ${atOnce} at a time: median (range) of ${ROUNDS}`,
    rows: Object.entries(times).map(([connection, ns]) => {
      const value = ratioOf(ns, times['`node:net`']);
      const atMost = targets[connection];
      return { connection, 'ns each': ns, ratio: atMost ? { value, atMost } : value };
    }),
  };
}

async function callEach(keepAlive: boolean): Promise<number> {
  await using server = await listenChannels({ host, port: 0, keepAlive, onRequest: () => 'ok' });
  const { port } = server.address();
  const all: Channel[] = [];
  while (all.length < CHANNELS) {
    const batch = Array.from({ length: 50 }, () => connectChannel({ host, port, keepAlive }));
    all.push(...(await Promise.all(batch)));
  }
  await sleep(IDLE_MS);
  const cpu = await cpuEach(CHANNELS, () => Promise.all(all.map((each) => each.request('x'))))();
  await Promise.all(all.map((each) => each.close({ timeout: Infinity })));
  return cpu;
}

async function keepAliveCost(): Promise<Table> {
  const { on, off } = await alternate(CHANNEL_ROUNDS, {
    on: () => callEach(true),
    off: () => callEach(false),
  });
  return {
    title: `I. CPU ns at both ends for one call on each of ${CHANNELS} channels: median (range) of ${CHANNEL_ROUNDS}`,
    rows: [
      {
        'keep-alive on': on,
        'keep-alive off': off,
        ratio: { value: ratioOf(on, off), atMost: 1.5 },
      },
    ],
  };
}

handOver((async () => [await openAndClose(1), await openAndClose(32), await keepAliveCost()])());
