/** `bench --channel`: calls on a channel, whose replies have the size that is measured. */
import { randomFillSync } from 'node:crypto';
import { once } from 'node:events';
import {
  type Channel,
  connectChannel,
  createPool,
  listenChannels,
  ReplyError,
} from '../../channel';
import type { MemoryPool, MemorySlice } from '../..';
import { hasCode } from '../../core/errors';
import type { Session } from '../command';
import { reword, type Target } from '../dial';
import { Exit, failureOf } from '../exit';
import { afterGrace, peerOf } from '../peer';
import { reachableAt, serverLog, type ServerSettings } from '../serve';
import { formatDuration, formatSize } from '../units';
import { type Measurement, type Step, time } from './measure';
import { judgePlan, Refusal } from './protocol';
import type { Limits } from './server';

/** Replies from registered memory into registered memory, and from a Buffer into a new Buffer. */
export const CHANNEL_OPERATIONS = ['pool', 'buffer'] as const;

/** A request is a u32 of the reply's size, and a byte that is 1 for a reply from the pool. */
const REQUEST_BYTES = 5;

interface Stock {
  pool: MemoryPool;
  pooled: MemorySlice;
  plain: Buffer;
}

async function createStock(bytes: number): Promise<Stock> {
  const pool = createPool({ bytes });
  const pooled = await pool.take(bytes, { zeroed: false });
  return { pool, pooled, plain: Buffer.from(randomFillSync(pooled.buffer)) };
}

/** Serves one client at a time, since a second would spoil the figures of both. */
export async function serveChannels(
  { host, port, json, once: isOnce }: ServerSettings,
  { maxSize, maxTime, spin }: Limits,
  { terminal, signal }: Session,
): Promise<number> {
  const log = serverLog(terminal, json);
  const stocks = new Map<Channel, Stock>();
  let status: number = Exit.success;

  async function attend(channel: Channel): Promise<void> {
    const [peer, start] = [peerOf(channel), performance.now()];
    const overstayed = new Error(`It stayed past --max-time, ${formatDuration(maxTime)}.`);
    const deadline = setTimeout(() => channel.destroy(overstayed), maxTime);
    log({ event: 'connected', peer, device: channel.device! });
    const failure = await channel.closed;
    clearTimeout(deadline);
    const stock = stocks.get(channel);
    stocks.delete(channel);
    await stock?.pool.close();
    if (failure === undefined)
      log({ event: 'served', peer, summary: formatDuration(performance.now() - start) });
    else if (!signal.aborted) log({ event: 'failed', peer, error: failureOf(failure) });
    if (isOnce && failure !== undefined && !signal.aborted) status = Exit.failure;
    if (isOnce) void server.close();
  }

  async function prepare(data: Buffer, channel: Channel): Promise<void> {
    const plan = judgePlan(data, { size: maxSize, seconds: Math.floor(maxTime / 1000) });
    if (plan instanceof Refusal) throw new ReplyError(plan.message);
    if (stocks.size > 0) throw new ReplyError(new Refusal('busy').message);
    stocks.set(channel, await createStock(plan.size));
  }

  const server = await listenChannels({
    ...{ host, port, spin, maxChannels: 1, onChannel: attend },
    onRequest(data, { channel, method }) {
      if (method === 'plan') return prepare(data, channel);
      const stock = stocks.get(channel);
      const size = data.length === REQUEST_BYTES ? data.readUInt32BE() : Infinity;
      if (stock === undefined || size > stock.plain.length)
        throw new ReplyError('That is not in the plan.');
      return data[4] === 1 ? stock.pooled.slice(0, size) : stock.plain.subarray(0, size);
    },
  });
  const bound = server.address();
  log({ event: 'listening', port: bound.port, addresses: reachableAt(bound.address) });
  const stopped = signal.aborted ? undefined : once(signal, 'abort');
  const failure = await Promise.race([server.closed, stopped?.then(() => undefined)]);
  server.destroy();
  await server.closed;
  if (failure !== undefined) throw failure;
  return status;
}

/** Connects, and has the server prepare for `plan`. */
export async function joinChannel(
  target: Target,
  plan: Buffer,
  spin: number,
  { signal }: Session,
): Promise<Channel> {
  const { host, port, source: sourceAddress, timeout } = target;
  const settings = { host, port, sourceAddress, timeout, spin, signal: afterGrace(signal) };
  const channel = await connectChannel(settings).catch((error: Error) => {
    if (hasCode(error, 'ERR_RDMA_REJECTED') && /maxChannels/.test(error.message))
      throw new Refusal('busy');
    throw reword(error, 'bench --channel', target);
  });
  await channel.request(plan, { method: 'plan', timeout }).catch(async (error: Error) => {
    await channel.close({ timeout: 100 });
    throw error;
  });
  return channel;
}

/** Measures one kind of call at one size. All replies go into `into`, since they have the same bytes. */
export async function measureCalls(
  channel: Channel,
  into: MemorySlice,
  step: Step,
  signal: AbortSignal,
): Promise<Measurement> {
  const { operation, size } = step;
  const requestFor = (isPooled: boolean): Buffer => {
    const request = Buffer.alloc(REQUEST_BYTES, Number(isPooled));
    request.writeUInt32BE(size);
    return request;
  };
  const request = requestFor(operation === 'pool');
  const options = operation === 'pool' ? { into: into.slice(0, size) } : undefined;
  let reply: Buffer | undefined;
  into.buffer.fill(0, 0, size);
  const measurement = await time(step, signal, async (depth, goesOn) => {
    let calls = 0;
    const lane = async (): Promise<void> => {
      do {
        reply = await channel.request(request, options);
        calls++;
      } while (goesOn());
    };
    await Promise.all(Array.from({ length: depth }, lane));
    return calls;
  });
  if (reply?.equals(await channel.request(requestFor(operation !== 'pool')))) return measurement;
  throw new Error(`The bytes of a reply of ${formatSize(size)} arrived changed.`);
}
