/** What no public call can show: how often the addon is called, and what it refuses by itself. */
const { errno } = require('node:os').constants;
const { Call } = require('../../dist/lib/binding/layouts');
const { callNative, sharedArrays } = require('../../dist/lib/binding/shared-arrays');
const { driverOf } = require('../../dist/lib/drivers/driver');
const { anyDevice, eachDevice, failureOf, own, pair, rdma, sleep } = require('../support');

const times = (count, make) => Array.from({ length: count }, (_, i) => make(i));

async function turns(count) {
  while (count-- > 0) await new Promise(setImmediate);
}

/** Gives a function that starts a read, and keeps the thread until the device has done it. */
async function blockingReader(host) {
  const { client, server } = await pair(host);
  // mlx5 places a smaller read only when its completion is polled.
  const source = server.pd.allocate(128, { remoteRead: true });
  const sink = client.pd.allocate(128);
  const nap = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2);
  await client.read(sink, source.remote);
  const read = () => {
    source.buffer[0]++;
    const done = client.read(sink, source.remote);
    client.qp.flush();
    for (let naps = 0; sink.buffer[0] !== source.buffer[0]; nap())
      expect(naps++).toBeLessThan(2000);
    nap();
    return done;
  };
  return { client, server, read };
}

async function writable(host) {
  const { client, server } = await pair(host);
  const { remote } = server.pd.allocate(1 << 20, { remoteWrite: true });
  return { client, server, remote, local: client.pd.allocate(16) };
}

/** Records the `count` of each call of these functions of the addon. */
function countsOf(...names) {
  const shared = sharedArrays();
  const counts = [];
  for (const name of names) {
    const original = shared[name];
    jest.spyOn(shared, name).mockImplementation(() => {
      counts.push(shared.words[Call.Count]);
      original();
    });
  }
  return counts;
}

afterEach(() => jest.restoreAllMocks());

anyDevice(({ host, capabilities }) => {
  test.each([
    ['the same region', (local) => local],
    ['new slices', (local) => local.slice(0)],
    ['copied bytes', () => Buffer.alloc(8)],
  ])('the first send of a tick is posted at once, and the rest in chains: %s', async (_, pick) => {
    const { client, local, remote } = await writable(host);
    const chains = countsOf('postSend');
    const writes = times(40, () => client.write(pick(local), remote));
    const beforeTickEnd = [...chains];
    await Promise.all(writes);
    expect([beforeTickEnd, chains]).toEqual([
      [1, 32],
      [1, 32, 7],
    ]);
  });

  test.each([
    ['alone', (client, local, remote) => client.write(local, remote)],
    ['with an option', (client, local, remote) => client.write(local, remote, { fence: true })],
  ])('the addon refuses a range that got past the checks: %s', async (_, write) => {
    const { client, local, remote } = await writable(host);
    local.length = 1 << 20;
    expect((await failureOf(write(client, local, remote))).cause.message).toContain('EFAULT');
  });

  test('the addon forgets what it last posted and polled once that is released', async () => {
    const { client, server, local, remote } = await writable(host);
    const [qp, cq] = [client.qp.handle, client.qp.sendCq.handle];
    const { poll, postReceive, postSend } = sharedArrays();
    const received = client.recv(local);
    await server.send(Buffer.alloc(1));
    await Promise.all([received, client.write(Buffer.alloc(1), remote)]);
    await local.close();
    expect(callNative(postReceive, qp, 1)).toBe(-errno.EFAULT);
    await server.close();
    await client.closed;
    const calls = [callNative(postSend, qp, 1), callNative(postReceive, qp, 1)];
    expect([...calls, callNative(poll, cq, 1)]).toEqual(times(3, () => -errno.EBADF));
  });

  test.each([
    [
      'a promise',
      (client, local, remote) =>
        client.write(local, remote).then(() => client.write(local, remote)),
    ],
    [
      "a callback's tick",
      (client, local, remote) =>
        new Promise((resolve) => {
          client.qp.onCompletion = () =>
            process.nextTick(() => resolve(client.write(local, remote)));
          client.qp.postWrite(1, local, 0, 1, remote, 0);
        }),
    ],
  ])('what %s sets off is posted before the queue is armed', async (_, twice) => {
    const { client, local, remote } = await writable(host);
    await client.write(local, remote);
    await sleep(20);
    const calls = [];
    const shared = sharedArrays();
    for (const name of ['postSend', 'arm']) {
      const original = shared[name];
      jest.spyOn(shared, name).mockImplementation(() => (calls.push(name), original()));
    }
    await twice(client, local, remote);
    expect(calls.slice(0, 2)).toEqual(['postSend', 'postSend']);
  });

  test('one turn of the event loop serves every queue that is ready', async () => {
    const readers = [];
    while (readers.length < 40) readers.push(await blockingReader(host));
    await sleep(20);
    let done = 0;
    const reads = readers.map(({ read }) => read().then(() => done++));
    const doneByTurn = new Set();
    for (; done < reads.length; await turns(1)) doneByTurn.add(done);
    expect([...doneByTurn]).toEqual([0]);
  });

  test('an idle queue is left alone', async () => {
    const { read } = await blockingReader(host);
    await read();
    await sleep(20);
    const polls = countsOf('poll');
    await sleep(20);
    expect(polls).toEqual([]);
    await read();
  });

  test('no resource shows its internals', async () => {
    const { client, local, remote } = await writable(host);
    const { qp, pd } = client;
    const listener = own(await rdma.listen({ host, port: 0 }));
    const keysOf = (object) =>
      Object.keys(object)
        .filter((key) => !key.startsWith('_')) // EventEmitter's own
        .sort()
        .join(' ');
    const resources = [qp, pd, pd.context, qp.sendCq, local, remote, listener];
    expect(resources.map(keysOf)).toEqual([
      'capacity onCompletion onDrain pd port recvCq sendCq srq type',
      'context',
      'capabilities name transport',
      'context',
      'length',
      'address length rkey',
      '',
    ]);
    if (!capabilities.sharedReceiveQueues) return;
    expect(keysOf(pd.createSharedReceiveQueue())).toBe('cq onCompletion pd');
  });
});

eachDevice(({ device }) => {
  test('a poller that finds nothing gives way now and then, to a software device alone', () => {
    const cq = own(rdma.openDevice(device)).createCompletionQueue({ manual: true });
    const yields = countsOf('yieldProcessor');
    times(1000, () => cq.poll());
    expect(yields.length > 0).toBe(['rxe', 'siw'].includes(driverOf(device)));
    expect(yields.length).toBeLessThan(100);
  });
});
