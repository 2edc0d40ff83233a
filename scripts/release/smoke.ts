/**
 * `node smoke.js ADDRESS...`, copied beside an installed package: uses each part of the addon that
 * leans on Node, libuv or the C++ runtime, and prints which addon that was.
 */
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { buffer } from 'node:stream/consumers';
import { isMainThread, Worker, workerData } from 'node:worker_threads';
import { connect, listDevices, listen } from 'node-rdma';
import { createConnection, createServer } from 'node-rdma/net';

const SIZE = 256 * 1024;

async function transfer(host: string): Promise<void> {
  const queuePair = { messages: { size: 64, count: 4 } };
  await using listener = await listen({ host, port: 0, queuePair });
  const { port } = listener.address();
  // Inside the addon this failure is a C++ exception, so it tests the C++ runtime.
  await assert.rejects(listen({ host, port }), { code: 'ERR_RDMA_ADDRESS_IN_USE' });

  const connecting = connect({ host, port });
  await using server = await listener.getRequest();
  assert(server);
  await server.accept();
  await using client = await connecting;
  const device = listDevices().find(({ name }) => name === client.device);
  assert(device?.ports[0].gids.length, `${client.device} is listed with its GIDs`);

  const bytes = randomBytes(SIZE);
  const target = await server.pd.allocateAsync(SIZE, { remoteRead: true, remoteWrite: true });
  await client.write(await client.pd.register(bytes), target.remote);
  const copy = client.pd.allocate(SIZE);
  await client.read(copy, target.remote);
  assert(target.buffer.equals(bytes), 'WRITE moved the bytes');
  assert(copy.buffer.equals(bytes), 'READ moved the bytes');

  execFileSync('true'); // runs the addon's fork handlers
  await client.send(Buffer.from('hello'));
  const messages = server.messages()[Symbol.asyncIterator]();
  const message = await messages.next();
  assert.equal(message.done ? undefined : message.value.data.toString(), 'hello');
}

/** The addon calls V8 itself to hold these pages, which each major of Node must allow. */
async function outliveTransfer(host: string): Promise<void> {
  await using listener = await listen({ host, port: 0 });
  const connecting = connect({ host, port: listener.address().port });
  await using server = await listener.getRequest();
  await server.accept();
  await using client = await connecting;
  const bytes = new Uint8Array(SIZE).fill(7);
  const { remote } = await server.pd.register(bytes, { remoteRead: true });
  // A closed port takes the memory, and frees it at once unless the addon holds it.
  const { port1 } = new MessageChannel();
  port1.close();
  port1.postMessage(null, [bytes.buffer]);
  Array.from({ length: 8 }, () => Buffer.alloc(SIZE, 1));
  const copy = client.pd.allocate(SIZE);
  await client.read(copy, remote);
  assert(bytes.length === 0 && copy.buffer.equals(Buffer.alloc(SIZE, 7)), 'the pages were held');
}

async function stream(host: string): Promise<void> {
  const server = createServer((socket) => socket.pipe(socket)).listen(0, host);
  await once(server, 'listening');
  const bytes = randomBytes(SIZE);
  const socket = createConnection({ host, port: server.address()!.port });
  const echoed = buffer(socket.end(bytes));
  assert((await echoed).equals(bytes), 'the stream echoed the bytes');
  await once(server.close(), 'close');
}

async function main(hosts: string[]): Promise<void> {
  assert(hosts.length > 0, 'usage: node smoke.js ADDRESS...');
  for (const host of hosts) {
    await transfer(host);
    await outliveTransfer(host);
    await stream(host);
  }
  if (!isMainThread) return;
  assert.deepEqual(await once(new Worker(__filename, { workerData: hosts }), 'exit'), [0]);
  const addons = Object.keys(require.cache).filter((file) => file.endsWith('.node'));
  console.log(`${process.version} ${addons.join(' ')}`);
}

void main(isMainThread ? process.argv.slice(2) : (workerData as string[]));
