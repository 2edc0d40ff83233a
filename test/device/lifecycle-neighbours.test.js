const { once } = require('node:events');
const realm = require('../../dist/lib/core/realm');
const support = require('./lifecycle-support');
const { blockFor, catchingUncaught, domainOn, anyDevice, anyDeviceWith, echoServer } = support;
const { failureOf, MESSAGES, outcomeOf, own, pair, rdma, roundTrip, soon, upTo } = support;

/** A software device takes far longer over it than a connection takes to die. */
const LARGE = 4 << 20;

anyDeviceWith('sharedReceiveQueues', ({ device, host, transport }) => {
  const connectTo = (srq, queuePair) => pair(host, { queuePair, serverQueuePair: { srq } });

  async function dieInMidMessage(srq, side) {
    const ends = await connectTo(srq);
    const large = ends.client.pd.allocate(LARGE);
    void outcomeOf(ends.client.send(large));
    blockFor(1);
    ends[side].destroy();
    await soon(Promise.all([ends.client.closed, ends.server.closed]));
  }

  test.each(['client', 'server'])(
    'a pool gets back the buffer of each %s that dies in mid-message, beside idle connections',
    async (side) => {
      const messages = { size: LARGE, count: 2 };
      const srq = domainOn(device).createSharedReceiveQueue({ messages });
      const [idle, healthy] = [await connectTo(srq), await connectTo(srq)];
      for (let i = 0; i < 5; i++) await dieInMidMessage(srq, side);
      for (const { client, server } of [healthy, idle, healthy]) {
        await soon(Promise.all(upTo(2).map((i) => client.send(Buffer.of(i)))));
        const reader = server.messages();
        for (const i of upTo(2)) expect((await soon(reader.next())).value?.data[0]).toBe(i);
      }
      expect(srq.posted).toBe(2);
    },
  );

  test('the memory that dead connections leave pinned beside an idle one is given back', async () => {
    const srq = domainOn(device).createSharedReceiveQueue({ messages: { size: LARGE, count: 1 } });
    const idle = await connectTo(srq);
    const pinned = () => rdma.budget.usage().pinnedBytes.used;
    const before = pinned();
    for (let i = 0; i < 4; i++) {
      await dieInMidMessage(srq, 'client');
      await support.sleep(150);
    }
    const { now } = realm;
    const clock = jest.spyOn(realm, 'now').mockImplementation(() => now() + 60_000);
    try {
      // The pool's own buffer may be the idle connection's for all that is known, so one stands in.
      await support.eventually(() => expect(pinned()).toBeLessThanOrEqual(before + LARGE), 10_000);
    } finally {
      clock.mockRestore();
    }
    // Its messages show that it is not, and the pool then returns to its own region.
    await support.eventually(async () => {
      await soon(idle.client.send(Buffer.of(7)));
      await soon(idle.server.messages().next());
      expect(pinned()).toBeLessThan(before + LARGE);
    }, 10_000);
  });

  /** Gives the outcome of the receive that the dying connection's message would take. */
  async function loseReceive(sign) {
    const srq = domainOn(device).createSharedReceiveQueue({ maxRecvWr: 4 });
    const [healthy, neighbour] = [await connectTo(srq), await connectTo(srq)];
    const buffer = srq.pd.allocate(LARGE);
    const settled = [];
    srq.onCompletion = (id) => settled.push(id);
    const first = outcomeOf(srq.recv(buffer));
    for (const id of upTo(3)) srq.postRecv(id, buffer, 0, LARGE);
    await dieInMidMessage(srq, 'client');
    await healthy.client.send(Buffer.of(1));
    if (sign === 'has closed') await neighbour.server.close();
    else await neighbour.client.send(Buffer.of(2));
    const outcome = await soon(first);
    expect([healthy.server.state, srq.posted]).toEqual(['connected', 3 - settled.length]);
    await srq.close();
    expect(settled.sort()).toEqual(upTo(3));
    return outcome;
  }

  // On siw and the lab's InfiniBand device, no round has ever ended within the message.
  const canDieWithin = support.simulator || transport === 'roce';
  (canDieWithin ? test : test.skip).each(['has received something later', 'has closed'])(
    "the caller's receive that a dead connection took is flushed once its neighbour %s",
    async (sign) => {
      // A death before the first packet, or after the last, takes no receive and shows nothing.
      let outcome = 'done';
      for (let round = 0; round < 20 && outcome === 'done'; round++)
        outcome = await loseReceive(sign);
      expect(outcome).toBe('ERR_RDMA_FLUSHED');
    },
  );

  test('the close of one connection does not flood a prompt reader past maxUnread', async () => {
    const [count, maxUnread] = [800, 600];
    const pd = domainOn(device);
    // Nothing is taken from a manual queue until the close, so the whole burst lies in it.
    const cq = pd.context.createCompletionQueue({ entries: 2 * count, manual: true });
    const srq = pd.createSharedReceiveQueue({ cq, maxUnread, messages: { size: 8, count } });
    const [{ client, server }, other] = [await connectTo(srq), await connectTo(srq)];
    const { remote } = pd.allocate(8, { remoteRead: true });
    const local = client.pd.allocate(8);
    await Promise.all([...upTo(count).map(() => client.send(local)), client.read(local, remote)]);
    const reading = (async () => {
      const reader = server.messages();
      for (let i = 0; i < count; i++) expect((await reader.next()).done).toBe(false);
    })();
    const outcome = outcomeOf(reading);
    await other.server.close();
    const poller = setInterval(() => cq.poll(), 1);
    expect(await soon(outcome).finally(() => clearInterval(poller))).toBe('done');
    expect(server.state).toBe('connected');
  });
});

anyDevice(({ device, host }) => {
  test('a connection that fails, and whose handler throws, spares others on its queue', () =>
    catchingUncaught(async (uncaught) => {
      const pd = domainOn(device);
      const cq = pd.context.createCompletionQueue({ entries: 1024 });
      const connect = () => pair(host, { serverQueuePair: { pd, sendCq: cq, recvCq: cq } });
      const [failing, healthy] = [await connect(), await connect()];
      const local = pd.allocate(8);
      const { remote } = healthy.client.pd.allocate(8, { remoteRead: true });
      const unreadable = failing.client.pd.allocate(8).remote;
      failing.server.qp.onCompletion = (id) => {
        throw id;
      };
      for (const id of upTo(3)) failing.server.qp.postRead(id, local, 0, 8, unreadable, 0);
      const reads = upTo(200).map(() => outcomeOf(healthy.server.read(local, remote)));
      expect(await soon(failing.server.closed)).toBeInstanceOf(Error);
      expect(await soon(Promise.all(reads))).toEqual(Array(200).fill('done'));
      await new Promise(setImmediate);
      expect([uncaught.sort(), healthy.server.state]).toEqual([upTo(3), 'connected']);
    }));

  describe.each(['admit', 'queuePair'])('a slow %s function', (option) => {
    /** An echo server whose function keeps requests with private data waiting until `answer()`. */
    async function slowServer(options) {
      let answer, onAsked;
      const answered = new Promise((resolve) => (answer = () => resolve(MESSAGES)));
      const asked = new Promise((resolve) => (onAsked = resolve));
      const decide = ({ privateData }) => (privateData[0] ? (onAsked(), answered) : MESSAGES);
      const { listener, port } = own(await echoServer(host, { [option]: decide, ...options }));
      const slow = rdma.connect({ host, port, privateData: Buffer.of(1) }).then(own);
      void outcomeOf(slow);
      await asked;
      return { listener, port, slow, answer };
    }

    test('holds up nobody else, and its request is served when it answers', async () => {
      const { port, slow, answer } = await slowServer();
      const prompt = own(await soon(rdma.connect({ host, port })).finally(answer));
      expect([await roundTrip(prompt, 'first'), await roundTrip(await slow, 'second')]).toEqual([
        'first',
        'second',
      ]);
    });

    test("has its request rejected after the listener's timeout", async () => {
      const { listener, slow, answer } = await slowServer({ timeout: 50 });
      const [error, request] = await soon(once(listener, 'requestError'));
      expect([error.code, request.privateData[0]]).toEqual(['ERR_RDMA_TIMEOUT', 1]);
      expect((await failureOf(slow)).code).toBe('ERR_RDMA_REJECTED');
      answer();
      await new Promise(setImmediate);
      expect([listener.pending, rdma.budget.usage().queuePairs.used]).toEqual([0, 0]);
    });
  });
});
