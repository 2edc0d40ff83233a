// Sends and receives, on the profiles of the providers that would encode or complete them wrongly.
const { mkdtempSync, rmSync, writeFileSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const { onProfile } = require('../support/vendors');

const IRDMA = ['irdma-roce', 'irdma-iwarp'];

const folder = mkdtempSync(join(tmpdir(), 'dma-buf-'));
afterAll(() => rmSync(folder, { recursive: true }));

/** The path of a zeroed file, which a simulated device takes for a dma-buf. */
function newDmaBuf() {
  const path = join(folder, 'memory');
  writeFileSync(path, Buffer.alloc(4096));
  return path;
}

test.each(IRDMA)("%s: an empty write does not carry the next one's memory", async (profile) => {
  const landed = await onProfile(profile, async ({ connectedPair }, { host }) => {
    const { client, server } = await connectedPair(host);
    const target = server.pd.allocate(2000, { remoteWrite: true });
    const local = client.pd.allocate(1000);
    local.buffer.fill(1);
    const at = (offset) => target.remote.slice(offset);
    // The first goes alone, and the other two as a chain.
    await Promise.all([
      client.write(local, at(1000)),
      client.write(local.slice(0, 0), at(0)),
      client.write(local, at(1000)),
    ]);
    await Promise.all([client.close(), server.close()]);
    return [target.buffer.indexOf(1), target.buffer.lastIndexOf(1)];
  });
  expect(landed).toEqual([1000, 1999]);
});

test('irdma-roce-39: an empty send in a chain arrives empty', async () => {
  const lengths = await onProfile(
    'irdma-roce-39',
    async ({ connectedPair, MESSAGES }, { host }) => {
      const { client, server } = await connectedPair(host, { queuePair: MESSAGES });
      const local = client.pd.allocate(100);
      await Promise.all([100, 0, 100].map((length) => client.send(local.slice(0, length))));
      await client.close();
      const lengths = [];
      for await (const { data } of server.messages()) lengths.push(data.length);
      return lengths;
    },
  );
  expect(lengths).toEqual([100, 0, 100]);
});

test('cxgb4: an empty read names no sink', async () => {
  const state = await onProfile('cxgb4', async ({ connectedPair }, { host }) => {
    const { client, server } = await connectedPair(host);
    const { remote } = server.pd.allocate(8, { remoteRead: true });
    await client.read(client.pd.allocate(8).slice(0, 0), remote);
    const { state } = client;
    await Promise.all([client.close(), server.close()]);
    return state;
  });
  expect(state).toBe('connected');
});

test.each(['irdma-roce-39', 'irdma-iwarp-39'])(
  '%s: a short list arrives whole',
  async (profile) => {
    const text = await onProfile(profile, async ({ connectedPair, MESSAGES }, { host }) => {
      const queuePair = { ...MESSAGES, maxSendSge: 2 };
      const { client, server } = await connectedPair(host, { queuePair });
      const local = client.pd.allocate(10);
      local.buffer.write('headerbody');
      await client.send([local.slice(0, 6), local.slice(6)]);
      const { value } = await server.messages().next();
      await Promise.all([client.close(), server.close()]);
      return String(value.data);
    });
    expect(text).toBe('headerbody');
  },
);

describe('immediate data on irdma', () => {
  async function sendAndWrite({ connectedPair, MESSAGES }, { host, lengths }) {
    const { client, server } = await connectedPair(host, { queuePair: MESSAGES });
    const { remote } = server.pd.allocate(1000, { remoteWrite: true });
    const messages = server.messages();
    const seen = [];
    for (const length of lengths) {
      await client.write(Buffer.alloc(length, 'w'), remote, { immediate: 1 });
      if (length <= 256) await client.send(Buffer.alloc(length, 's'), { immediate: 2 });
    }
    await client.close();
    for await (const { kind, byteLength, data } of messages)
      seen.push([kind, byteLength, `${data}`]);
    return seen;
  }

  test('irdma-roce-39: messages() tells a send from a write, and has its bytes', async () => {
    const input = { lengths: [8, 256, 1000] };
    expect(await onProfile('irdma-roce-39', sendAndWrite, { input })).toEqual([
      ['write', 8, ''],
      ['send', 8, 's'.repeat(8)],
      ['write', 256, ''],
      ['send', 256, 's'.repeat(256)],
      ['write', 1000, ''],
    ]);
  });

  test('irdma-roce-39: a send of one byte keeps it, whatever its value', async () => {
    const bytes = await onProfile(
      'irdma-roce-39',
      async ({ connectedPair, MESSAGES }, { host }) => {
        const { client, server } = await connectedPair(host, { queuePair: MESSAGES });
        const sends = Array.from({ length: 256 }, (_, i) =>
          client.send(Buffer.of(i), { immediate: i }),
        );
        void Promise.all(sends).then(() => client.close());
        const bytes = [];
        for await (const { data } of server.messages()) bytes.push(...data);
        return bytes;
      },
    );
    expect(bytes).toEqual([...Array(256).keys()]);
  });

  test('irdma-roce: a short write has no data', async () => {
    expect(await onProfile('irdma-roce', sendAndWrite, { input: { lengths: [3] } })).toEqual([
      ['write', 3, ''],
      ['send', 3, 'sss'],
    ]);
  });

  test('irdma-roce-39: a datagram is a send', async () => {
    const received = await onProfile('irdma-roce-39', async ({ rdma }, { device, host }) => {
      const context = rdma.openDevice(device);
      const pd = context.createProtectionDomain();
      const qp = await pd.createQueuePair({ type: 'ud', sourceAddress: host });
      const arrival = qp.recv(pd.allocate(8));
      await qp.send(Buffer.from('hello'), { to: qp.endpoint, immediate: 7 });
      return arrival.finally(() => context.close());
    });
    expect(received).toMatchObject({ kind: 'send', byteLength: 5, immediate: 7 });
  });
});

test.each([
  ['mlx4', 'its own queue'],
  ['mlx4', 'a shared queue'],
  ['mlx5', 'a shared queue'],
])('%s: an empty receive in %s takes no bytes', async (profile, queue) => {
  async function overfill({ connectedPair, rdma }, { device, host, shared }) {
    const context = rdma.openDevice(device);
    const pd = context.createProtectionDomain();
    const srq = shared ? pd.createSharedReceiveQueue() : undefined;
    const { client, server } = await connectedPair(host, { serverQueuePair: { pd, srq } });
    const region = pd.allocate(4096);
    const arrival = (srq ?? server).recv(region.slice(0, 0));
    const [received] = await Promise.allSettled([arrival, client.send(Buffer.alloc(100, 1))]);
    await Promise.all([client.close(), context.close()]);
    return { code: received.reason?.code, overwritten: region.buffer.includes(1) };
  }
  const input = { shared: queue === 'a shared queue' };
  expect(await onProfile(profile, overfill, { input })).toEqual({
    code: 'ERR_RDMA_COMPLETION',
    overwritten: false,
  });
});

describe('a short message for a dma-buf', () => {
  /** Gives what the dma-buf holds afterwards, or the code of the refusal. */
  async function receive({ connectedPair, rdma }, { device, host, how, path }) {
    const fs = require('node:fs');
    const fd = fs.openSync(path, 'r+');
    const context = rdma.openDevice(device);
    const pd = context.createProtectionDomain();
    const srq = how === 'shared' ? pd.createSharedReceiveQueue() : undefined;
    const serverQueuePair = { pd, srq, maxRecvSge: 2 };
    const { client, server } = await connectedPair(host, { serverQueuePair });
    const region = await pd.registerDmaBuf({ fd, length: 4096 });
    const ahead = { 'behind 64 bytes': 64, 'behind 8 bytes': 8 }[how];
    const message = Buffer.concat([Buffer.alloc(ahead ?? 0), Buffer.from('hello')]);
    try {
      const arrival =
        how === 'posted'
          ? new Promise((resolve) => {
              server.qp.onCompletion = resolve;
              server.qp.postRecv(0, region, 0, 4096);
            })
          : (srq ?? server).recv(ahead ? [pd.allocate(ahead), region] : region);
      await Promise.all([arrival, client.send(message)]);
      return fs.readFileSync(fd, 'latin1').slice(0, 5);
    } catch (error) {
      return server.state === 'connected' && error.code;
    } finally {
      client.destroy();
      await context.close();
    }
  }

  test.each(['awaited', 'posted', 'shared', 'behind 8 bytes'])(
    'mlx5: is refused when the receive is %s, since the CPU would copy it',
    async (how) => {
      const input = { how, path: newDmaBuf() };
      expect(await onProfile('mlx5', receive, { input })).toBe('ERR_RDMA_UNSUPPORTED');
    },
  );

  test.each([
    ['mlx5', 'behind 64 bytes', {}],
    ['mlx5', 'awaited', { MLX5_SCATTER_TO_CQE: '0' }],
    ['irdma-roce', 'awaited', {}],
  ])('%s: arrives when the receive is %s, with the variables %j', async (profile, how, env) => {
    const input = { how, path: newDmaBuf() };
    expect(await onProfile(profile, receive, { input, env })).toBe('hello');
  });
});

test('irdma-iwarp: a read fills a dma-buf only if that has remote write access', async () => {
  const outcomes = await onProfile(
    'irdma-iwarp',
    async ({ connectedPair }, { host, path }) => {
      const fs = require('node:fs');
      const fd = fs.openSync(path, 'r+');
      const { client, server } = await connectedPair(host);
      const source = server.pd.allocate(5, { remoteRead: true });
      source.buffer.write('hello');
      const outcomes = [];
      for (const remoteWrite of [false, true]) {
        const region = await client.pd.registerDmaBuf({ fd, length: 5 }, { remoteWrite });
        const read = client.read(region, source.remote);
        outcomes.push(
          await read.then(
            () => fs.readFileSync(fd, 'latin1').slice(0, 5),
            ({ hint }) => hint,
          ),
        );
      }
      await Promise.all([client.close(), server.close()]);
      return outcomes;
    },
    { input: { path: newDmaBuf() } },
  );
  expect(outcomes).toEqual(['Register it with remoteWrite: true.', 'hello']);
});
