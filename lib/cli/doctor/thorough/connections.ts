/** The connection manager, and streams on top of it. */
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect, listen, type RdmaError, type RejectionReason } from '../../..';
import { hasCode, ignore } from '../../../core/errors';
import { listOf } from '../../../core/format';
import { formatSize } from '../../units';
import { newToken, TOKEN_BYTES } from '../self-connection';
import { moveSizes, send } from './transfers';
import {
  randomRegion,
  READ_WRITE,
  refusalOf,
  type SelfCheck,
  type Trial,
  verify,
  verifyBytes,
} from './trial';

const KEEP_ALIVE_MS = 100;
const LAST_MESSAGES = 8;
/** Time for a close to reach the other end. */
const CLOSE_MS = 50;
const STREAM_BYTES = 2 ** 20;

async function everyAddress(trial: Trial): Promise<string> {
  const { hosts } = trial;
  for (const host of hosts) {
    const { near, far } = await trial.connection({}, host);
    await moveSizes({ near: near.qp, far: far.qp }, send, [100]);
  }
  return `a connection and a send through ${listOf(hosts)}`;
}

async function privateData(trial: Trial): Promise<string> {
  const [toConnect, toAccept] = trial.context.transport === 'iwarp' ? [251, 251] : [56, 196];
  const [request, reply] = [randomBytes(toConnect - TOKEN_BYTES), randomBytes(toAccept)];
  const { near, far } = await trial.connection({
    connecting: { privateData: request },
    accepting: { privateData: reply },
  });
  verifyBytes('A request', far.privateData.subarray(TOKEN_BYTES, toConnect), request);
  verifyBytes('A reply', near.privateData.subarray(0, toAccept), reply);
  return `${toConnect} bytes to connect and ${toAccept} to accept`;
}

async function rejectionOf(
  connecting: Promise<unknown>,
  wanted: RejectionReason,
): Promise<RdmaError> {
  const error = await refusalOf('A connection that nobody accepted', connecting);
  if (!hasCode(error, 'ERR_RDMA_REJECTED')) throw error;
  verify(
    error.reason === wanted,
    `The reason was '${error.reason}', not '${wanted}'. ${error.message}`,
  );
  return error;
}

async function rejection({ host }: Trial): Promise<string> {
  const { token, admit } = newToken();
  await using listener = await listen({ host, port: 0, admit });
  const { port } = listener.address();
  const why = randomBytes(32);
  const [error] = await Promise.all([
    rejectionOf(connect({ host, port, sourceAddress: host, privateData: token }), 'rejected'),
    listener.getRequest().then((conn) => conn.reject({ privateData: why })),
  ]);
  verifyBytes('A rejection', error.privateData?.subarray(0, why.length) ?? Buffer.alloc(0), why);
  return "has the reason 'rejected', and its private data";
}

async function noListener({ host }: Trial): Promise<string> {
  const listener = await listen({ host, port: 0 });
  const { port } = listener.address();
  await listener.close();
  await rejectionOf(connect({ host, port, sourceAddress: host }), 'no-listener');
  return "has the reason 'no-listener'";
}

/** A probe is an empty write, in which a provider might put the memory of the write before it. */
async function keepAlive(trial: Trial): Promise<string> {
  const { near, far } = await trial.connection({ connecting: { keepAlive: KEEP_ALIVE_MS } });
  const [source, sink] = [randomRegion(near.pd, 1000), far.pd.allocate(1000, READ_WRITE)];
  for (let round = 0; round < 2; round++) {
    await near.write(source, sink.remote);
    await sleep(2.5 * KEEP_ALIVE_MS);
  }
  await moveSizes({ near: near.qp, far: far.qp }, send, [100]);
  return `a connection outlives probes every ${KEEP_ALIVE_MS} ms`;
}

/** Keeps the event loop from hearing of anything, while the device goes on. */
function holdLoop(milliseconds: number): void {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, milliseconds);
}

/** The reader reposts after the device has seen the peer leave, and before the library has. */
async function orderlyClose(trial: Trial): Promise<string> {
  const messages = { size: 100, count: LAST_MESSAGES };
  const { near, far } = await trial.connection({ far: { messages } });
  const sent = Array.from({ length: LAST_MESSAGES }, () => randomBytes(messages.size));
  await Promise.all(sent.map((bytes) => near.send(bytes)));
  while (far.stats().receiveCompletions < LAST_MESSAGES) await sleep(1);
  void near.close();
  await new Promise((resolve) => process.nextTick(resolve));
  holdLoop(CLOSE_MS);
  const arrived: Buffer[] = [];
  for await (const { data } of far.messages()) arrived.push(data);
  verifyBytes('A close after sends', Buffer.concat(arrived), Buffer.concat(sent));
  for (const failure of await Promise.all([near.closed, far.closed])) if (failure) throw failure;
  return 'the last messages arrive, and neither end fails';
}

async function streams(trial: Trial): Promise<string> {
  const { host } = trial;
  // It brings node:http along, which would slow the start of every command.
  const net = await import('../../../net/index.js');
  const server = net.createServer((socket) => {
    socket.on('error', ignore);
    if (socket.remoteAddress === socket.localAddress) socket.pipe(socket);
    else socket.destroy();
  });
  trial.afterwards(() => new Promise((resolve) => server.close(resolve)));
  await once(server.listen(0, host), 'listening');
  const socket = net.connect({ host, port: server.address()!.port, localAddress: host });
  const bytes = randomBytes(STREAM_BYTES);
  verifyBytes('An echo', await buffer(socket.end(bytes)), bytes);
  return `an echo of ${formatSize(STREAM_BYTES)} through node-rdma/net`;
}

export const CONNECTION_CHECKS = {
  addresses: everyAddress,
  'private-data': privateData,
  rejection,
  'no-listener': noListener,
  'keep-alive': keepAlive,
  'orderly-close': orderlyClose,
  streams,
} satisfies Record<string, SelfCheck>;
