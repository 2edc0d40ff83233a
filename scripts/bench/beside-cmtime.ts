/** Benchmark E: connections a second, in bursts, beside librdmacm's `cmtime`. */
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { rdmaAddresses } from '../devices';
import { type Peer, startPeer } from './peer';
import { alternate, handOver, ratioOf, type Table } from './report';
import { placement, serverAddress, startStockServer } from './servers';

const ROUNDS = 7;
const BURST = 200;
/** V8 compiles a function only after many calls, so the first bursts are not measured. */
const WARM_UP_BURSTS = 3;
const PORT = 18800;
/** The steps that `cmtime` times until its connections are made. */
const STEPS = ['create id', 'resolve addr', 'resolve route', 'create qp', 'connect'];

async function measureNode(peer: Peer): Promise<number> {
  const start = performance.now();
  const connections = await Promise.all(Array.from({ length: BURST }, () => peer.connect()));
  const rate = (1000 * BURST) / (performance.now() - start);
  await Promise.all(connections.map((conn) => conn.close()));
  // Once the server has served one more connection, it has finished closing the earlier ones.
  await (await peer.connect()).close();
  return rate;
}

async function measureCmtime(host: string, port: number): Promise<number> {
  await using server = await startStockServer('cmtime', ['-b', host, '-p', port], port, 'rdma');
  const args = ['-s', host, '-p', port, '-c', BURST].map(String);
  const { stdout } = await promisify(execFile)('cmtime', args, { timeout: 120_000 });
  const times = STEPS.map((step) =>
    Number(RegExp(`^${step} *: *([\\d.]+)`, 'm').exec(stdout)?.[1]),
  );
  const milliseconds = times.reduce((sum, time) => sum + time);
  if (!(milliseconds > 0)) throw new Error(`cmtime gave no result: ${stdout}`);
  return (1000 * BURST) / milliseconds;
}

async function main(): Promise<Table[]> {
  const host = serverAddress((await rdmaAddresses())[0]);
  using peer = await startPeer(host);
  const cold = await measureNode(peer);
  for (let i = 1; i < WARM_UP_BURSTS; i++) await measureNode(peer);
  let port = PORT;
  const { node, stock } = await alternate(ROUNDS, {
    node: () => measureNode(peer),
    stock: () => measureCmtime(host, port++),
  });
  await using conn = await peer.connect();
  const ratio = { value: ratioOf(node, stock), atLeast: 0.5 };
  return [
    {
      title: `E. Connections a second ${placement}, in bursts of ${BURST}: median (range) of ${ROUNDS}`,
      rows: [{ device: conn.device, Node: node, '`cmtime`': stock, ratio, 'Node, cold': cold }],
    },
  ];
}

handOver(main());
