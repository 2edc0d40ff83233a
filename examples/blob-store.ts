// Stores files under their hashes, with a copy on each server. All sides need the same BLOB_KEY.
//   node blob-store.js server 192.0.2.1 7472 blobs            (on each of three hosts)
//   node blob-store.js client 192.0.2.1,192.0.2.2,192.0.2.3 7472 put FILE
import { createHash, createHmac, randomUUID, timingSafeEqual } from 'node:crypto';
import { createReadStream, createWriteStream } from 'node:fs';
import { mkdir, rename, rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { connectChannel, createBalancer, listenChannels, ReplyError } from 'node-rdma/channel';
import { run } from './command-line';

/** Signs the challenge, which proves that this side has the key without sending the key. */
function credentials(challenge: Buffer): Buffer {
  if (!process.env.BLOB_KEY) throw new Error('Set BLOB_KEY to the shared key.');
  return createHmac('sha256', process.env.BLOB_KEY).update(challenge).digest();
}

async function server(host: string, port: number, folder = 'blobs'): Promise<void> {
  await mkdir(folder, { recursive: true });

  async function find(key: string): Promise<{ path: string; size: number }> {
    const path = join(folder, key);
    const found = /^[\da-f]{64}$/.test(key) && (await stat(path).catch(() => undefined));
    if (!found) throw new ReplyError('No file has that key.', { code: 'NOT_FOUND' });
    return { path, size: found.size };
  }

  async function put(stream: Duplex): Promise<void> {
    const [hash, unfinished] = [createHash('sha256'), join(folder, randomUUID())];
    try {
      stream.on('data', (chunk: Buffer) => hash.update(chunk));
      await pipeline(stream, createWriteStream(unfinished));
      const key = hash.digest('hex');
      await rename(unfinished, join(folder, key));
      stream.end(key);
    } finally {
      await rm(unfinished, { force: true });
    }
  }

  const proofBytes = credentials(Buffer.alloc(0)).length;
  const store = await listenChannels({
    host,
    port,
    admit: ({ credentials: proof, challenge }) =>
      proof?.length === proofBytes && timingSafeEqual(proof, credentials(challenge)),
    onRequest: { size: async (key) => String((await find(String(key))).size) },
    onStream: {
      put,
      get: async (stream, { headers }) =>
        pipeline(createReadStream((await find(headers.key ?? '')).path), stream),
    },
  });
  console.log(`listening on port ${store.address().port}`);
  process.once('SIGTERM', () => void store.close());
}

/** `hosts` is a list such as `a,b,c:7473`, where `port` is the default. */
async function client(hosts: string, port: number, command: string, name: string): Promise<void> {
  const targets = (hosts.match(/[^\s,]+/g) ?? []).map((entry) => {
    const [, host = entry, own = port] = /^([^:]+):(\d+)$/.exec(entry) ?? [];
    return { host, port: Number(own) };
  });
  if (command === 'put') {
    const copies = targets.map(async (target) => {
      await using channel = await connectChannel({ ...target, credentials });
      const stream = channel.openStream({ method: 'put' });
      return (await Promise.all([text(stream), pipeline(createReadStream(name), stream)]))[0];
    });
    return console.log((await Promise.all(copies))[0]);
  }
  await using any = createBalancer({ targets, credentials });
  if (command === 'get') {
    return await pipeline(
      any.openStream({ method: 'get', headers: { key: name } }),
      process.stdout,
    );
  }
  console.log(String(await any.request(name, { method: command, idempotent: true })));
}

run({ server, client }, '[FOLDER | put FILE | get KEY | size KEY]');
