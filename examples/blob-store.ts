// A store of files by their hash. Each end reads a file from disk straight into registered memory.
import { createHash } from 'node:crypto';
import { mkdir, open, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type MemoryPool, openDevice, type RetainedSlice } from 'node-rdma';
import { connectChannel, listenChannels, ReplyError, type RequestContext } from 'node-rdma/channel';
import { run } from './command-line';

const MAX_FILE_BYTES = 4 << 20;
const [PUT, GET] = [1, 2];

/** Leaves `header` bytes free at the start. It waits while the pool is full. */
async function load(pool: MemoryPool, path: string, header = 0): Promise<RetainedSlice> {
  await using file = await open(path);
  const { size } = await file.stat();
  using slice = await pool.take(header + size);
  const { bytesRead } = await file.read(slice.buffer, header, size, 0);
  return slice.slice(0, header + bytesRead).retain();
}

function createPool(): MemoryPool {
  return openDevice()
    .createProtectionDomain()
    .createPool({ bytes: MAX_FILE_BYTES + 1 });
}

async function server(host: string, port: number, folder = 'blobs'): Promise<void> {
  await mkdir(folder, { recursive: true });
  const pool = createPool();

  async function put(blob: Buffer): Promise<string> {
    const key = createHash('sha256').update(blob).digest('hex');
    await writeFile(join(folder, key), blob);
    return key;
  }

  async function get(key: string, { finished }: RequestContext): Promise<RetainedSlice> {
    if (!/^[0-9a-f]{64}$/.test(key)) throw new ReplyError('That is no key.');
    const blob = await load(pool, join(folder, key));
    void finished.then(() => blob.release());
    return blob;
  }

  const store = await listenChannels({
    host,
    port,
    maxMessageSize: MAX_FILE_BYTES + 1,
    onRequest: (data, context) =>
      data[0] === PUT ? put(data.subarray(1)) : get(data.toString('latin1', 1), context),
  });
  console.log(`listening on port ${store.address().port}`);
  process.once('SIGTERM', () => void store.close());
}

async function client(host: string, port: number, command: string, name: string): Promise<void> {
  await using channel = await connectChannel({ host, port });
  if (command === 'put') {
    using request = await load(createPool(), name, 1);
    request.buffer[0] = PUT;
    console.log(String(await channel.request(request)));
  } else {
    process.stdout.write(await channel.request(Buffer.concat([Buffer.of(GET), Buffer.from(name)])));
  }
}

run({ server, client }, '[FOLDER | put FILE | get KEY]');
