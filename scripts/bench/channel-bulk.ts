/** Benchmark G: one-way messages from registered memory, beside UCX's active messages of the same size. */
import { connectChannel, createPool, listenChannels } from '../../lib/channel';
import { rdmaAddresses } from '../devices';
import { alternate, handOver, ratioOf, type Table } from './report';
import { announce, placement, serverAddress, startNodeServer } from './servers';
import { measureUcx, pathFrom } from './stock-tools';

const ROUNDS = 5;
const SIZES = [4 << 10, 64 << 10, 256 << 10, 1 << 20, 16 << 20];
/** `ucx_perftest` keeps the same number of messages in flight. */
const IN_FLIGHT = 32;

async function serve(host: string): Promise<void> {
  const server = await listenChannels({
    host,
    port: 0,
    async onChannel(channel) {
      for await (const { length } of channel) {
        if (!SIZES.includes(length)) throw new Error('A wrong size.');
      }
    },
  });
  announce(server.address().port);
}

async function main(): Promise<Table[]> {
  const [own] = await rdmaAddresses();
  const path = await pathFrom(own);
  using server = await startNodeServer(__filename, serverAddress(own));
  await using channel = await connectChannel({ host: path.host, port: server.port });
  await using pool = createPool({ bytes: SIZES.at(-1)! });
  const rows = [];
  for (const size of SIZES) {
    using data = await pool.take(size);
    const messages = Math.min(Math.max((64 << 20) / size, 8), 4096);
    const measure = async (): Promise<number> => {
      const start = performance.now();
      let left = messages;
      const lane = async (): Promise<void> => {
        while (left-- > 0) await channel.send(data);
      };
      await Promise.all(Array.from({ length: IN_FLIGHT }, lane));
      await channel.flush();
      return (size * messages) / 2 ** 20 / ((performance.now() - start) / 1000);
    };
    await measure();
    // The bulk connection closes during UCX's turn, and UCX too connects before its clock starts.
    const node = (): Promise<number> => channel.send(data).then(measure);
    const rates = await alternate(ROUNDS, { node, ucx: () => measureUcx(path, size, messages) });
    const value = ratioOf(rates.node, rates.ucx);
    const ratio = size < 64 << 10 ? value : { value, atLeast: 0.9 };
    rows.push({ device: path.device, KiB: size >> 10, Node: rates.node, UCX: rates.ucx, ratio });
  }
  return [
    { title: `G. Channel messages ${placement}, in MiB/s: median (range) of ${ROUNDS}`, rows },
  ];
}

if (process.argv[2] === 'serve') void serve(process.argv[3]);
else handOver(main());
