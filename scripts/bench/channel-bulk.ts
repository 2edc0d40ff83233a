/** Benchmark G: large messages from registered memory, beside `ib_write_bw` at the same size. */
import { openDevice } from '../../lib';
import { connectChannel, listenChannels } from '../../lib/channel';
import { rdmaAddresses } from '../devices';
import { alternate, handOver, ratioOf, type Table } from './report';
import { announce, placement, serverAddress, startNodeServer } from './servers';
import { measureStockTool, pathFrom } from './stock-tools';

const ROUNDS = 7;
const SIZE = 16 << 20;
const MESSAGES = 8;

async function serve(host: string): Promise<void> {
  const server = await listenChannels({
    host,
    port: 0,
    onRequest() {},
    async onChannel(channel) {
      for await (const { length } of channel) if (length !== SIZE) throw new Error('A wrong size.');
    },
  });
  announce(server.address().port);
}

async function main(): Promise<Table[]> {
  const [own] = await rdmaAddresses();
  const path = await pathFrom(own);
  using server = await startNodeServer(__filename, serverAddress(own));
  await using channel = await connectChannel({ host: path.host, port: server.port });
  await using context = openDevice(path.device);
  const region = context.createProtectionDomain().allocate(SIZE);
  const rate = (microsecondsEach: number): number => SIZE / 2 ** 20 / (microsecondsEach / 1e6);
  const measure = async (): Promise<number> => {
    const start = performance.now();
    await Promise.all(Array.from({ length: MESSAGES }, () => channel.send(region)));
    await channel.request(''); // Its reply shows that the last has arrived.
    return rate(((performance.now() - start) * 1000) / MESSAGES);
  };
  await measure();
  const workload = { kind: 'write', size: SIZE, operations: MESSAGES } as const;
  const { node, stock } = await alternate(ROUNDS, {
    node: measure,
    stock: async () => rate(await measureStockTool(path, workload)),
  });
  const ratio = { value: ratioOf(node, stock), atLeast: 0.9 };
  return [
    {
      title: `G. Channel messages of 16 MiB ${placement}, in MiB/s: median (range) of ${ROUNDS}`,
      rows: [{ device: path.device, Node: node, '`ib_write_bw`': stock, ratio }],
    },
  ];
}

if (process.argv[2] === 'serve') void serve(process.argv[3]);
else handOver(main());
