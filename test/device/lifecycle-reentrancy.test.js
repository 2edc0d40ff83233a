const { subscribe, unsubscribe } = require('node:diagnostics_channel');
const { once } = require('node:events');
const support = require('./lifecycle-support');
const { catchingUncaught, domainOn, anyDevice, anyDeviceWith, echoServer, failureOf } = support;
const { outcomeOf, own, ownUntilDestroyed, pair, rdma, roundTrip, soon, upTo } = support;

const NOT_ERRORS = [undefined, null, 'text', 0, Symbol('reason'), Object.create(null)];

function raise(thrown) {
  throw thrown;
}

function expectErrorAround(error, thrown) {
  expect(error).toBeInstanceOf(Error);
  expect(error.cause).toBe(thrown);
}

/** A connection with posted work, work that waits under a signal, and a count of callbacks. */
async function busyConnection(host) {
  const { client: conn, server } = await pair(host, { queuePair: { maxSendWr: 3 } });
  const { remote } = server.pd.allocate(8, { remoteRead: true });
  const local = conn.pd.allocate(8);
  const controller = new AbortController();
  const [posted, called, promised] = [[], [], []];
  const post = () => {
    const id = posted.length;
    return conn.qp.postRead(id, local, 0, 8, remote, 0) && posted.push(id) > 0;
  };
  const read = (options) => promised.push(outcomeOf(conn.read(local, remote, options)));
  const start = () => {
    for (const id of upTo(2)) if (conn.qp.postRecv(id, local, 0, 8)) posted.push(id);
    while (post());
    for (let i = 0; i < 3; i++) read({ signal: controller.signal });
  };
  const expectEachSettledOnce = async (label) => {
    await soon(conn.closed);
    await soon(Promise.all(promised));
    const { outstandingSends, outstandingReceives } = conn.stats();
    expect([label, called.sort((a, b) => a - b), outstandingSends, outstandingReceives]).toEqual([
      label,
      posted,
      0,
      0,
    ]);
  };
  conn.qp.onCompletion = (id) => called.push(id);
  return { conn, local, controller, called, post, read, start, expectEachSettledOnce };
}

const CALLS = {
  abort: ({ controller }) => controller.abort(),
  close: ({ conn }) => void conn.close(),
  destroy: ({ conn }) => conn.destroy(),
  'destroy the region': ({ local }) => local.destroy(),
  'post and poll': ({ conn, post, read }) => (post(), read(), conn.qp.flush(), conn.qp.poll()),
  'abort and throw': ({ controller }) => (controller.abort(), raise(null)),
};

/** Each sets `callback` to be called at its moment, and starts the work. */
const MOMENTS = {
  'onCompletion of a success': ({ conn, called, start }, callback) => {
    conn.qp.onCompletion = (id) => (called.push(id), callback());
    start();
  },
  'onCompletion of a flush': ({ conn, called, start }, callback) => {
    conn.qp.onCompletion = (id, status) => (called.push(id), status !== 0 && callback());
    start();
    conn.destroy();
  },
  onDrain: ({ conn, start }, callback) => {
    conn.qp.onDrain = callback;
    start();
  },
  'an abort listener': ({ controller, start }, callback) => {
    controller.signal.addEventListener('abort', callback);
    start();
    controller.abort();
  },
};

anyDevice(({ device, host }) => {
  test.each(Object.keys(MOMENTS))('whatever %s calls, all work settles once', (moment) =>
    catchingUncaught(async (uncaught) => {
      for (const [name, call] of Object.entries(CALLS)) {
        const busy = await busyConnection(host);
        let calls = 0;
        await soon(
          new Promise((resolve) => {
            MOMENTS[moment](busy, () => {
              resolve();
              if (calls++ === 0) call(busy);
            });
          }),
        );
        void busy.conn.close();
        await busy.expectEachSettledOnce(name);
      }
      expect(uncaught).toEqual([null]);
    }),
  );

  test('an option whose getter destroys the connection fails that call', async () => {
    const calls = [
      (conn, options) => conn.send(Buffer.of(1), options),
      (conn, options, local) => conn.read(local, local.remote, options),
      (conn, options, local) => conn.recv(local, options),
      async (conn, options) => conn.messages(Object.assign(options, { size: 8, count: 1 })),
    ];
    for (const call of calls) {
      const { client } = await pair(host);
      const options = {
        get signal() {
          return client.destroy();
        },
      };
      const outcome = outcomeOf(call(client, options, client.pd.allocate(8)));
      expect([await soon(outcome), await soon(client.closed)]).toEqual([
        'ERR_RDMA_CLOSED',
        undefined,
      ]);
    }
  });

  test.each(['admit', 'queuePair'])(
    'what %s throws or rejects with becomes the cause of a requestError',
    async (option) => {
      let decide;
      const { listener, port } = own(await echoServer(host, { [option]: () => decide() }));
      for (const [i, thrown] of NOT_ERRORS.entries()) {
        decide = i % 2 === 0 ? () => raise(thrown) : () => Promise.reject(thrown);
        const reported = once(listener, 'requestError');
        expect((await failureOf(rdma.connect({ host, port }))).code).toBe('ERR_RDMA_REJECTED');
        expectErrorAround((await soon(reported))[0], thrown);
      }
      decide = () => support.MESSAGES;
      expect(await roundTrip(own(await rdma.connect({ host, port })), 'served')).toBe('served');
    },
  );

  test.each(['admit', 'queuePair'])('%s may wait for its listener to close', async (option) => {
    const decide = async () => (await listener.close(), {});
    const listener = own(await rdma.listen({ host, port: 0, [option]: decide }));
    const taking = outcomeOf(listener.getRequest());
    const connecting = outcomeOf(rdma.connect({ host, port: listener.address().port }));
    expect(await soon(Promise.all([listener.closed, taking, connecting]))).toEqual([
      undefined,
      'ERR_RDMA_CLOSED',
      'ERR_RDMA_REJECTED',
    ]);
  });

  test("what a client's queuePair function throws becomes the cause of its failure", async () => {
    for (const thrown of NOT_ERRORS) {
      const queuePair = () => raise(thrown);
      expectErrorAround(await failureOf(rdma.connect({ host, port: 1, queuePair })), thrown);
    }
  });

  test('a requestError listener may destroy its listener, and throw', () =>
    catchingUncaught(async (uncaught) => {
      const admit = () => raise(new Error('not now'));
      const listener = own(await rdma.listen({ host, port: 0, admit }));
      listener.on('requestError', () => (listener.destroy(), raise('from a listener')));
      const taking = outcomeOf(listener.getRequest());
      const connecting = outcomeOf(rdma.connect({ host, port: listener.address().port }));
      expect(await soon(Promise.all([listener.closed, taking, connecting]))).toEqual([
        undefined,
        'ERR_RDMA_CLOSED',
        'ERR_RDMA_REJECTED',
      ]);
      expect(uncaught).toEqual(['from a listener']);
    }));

  // No setup here connects, so nothing need listen.
  const reconnect = (options) =>
    ownUntilDestroyed(rdma.reconnect({ host, port: 1, minDelay: 1, ...options }));

  test('what setup rejects with becomes the cause, for retry, get() and closed', async () => {
    for (const thrown of NOT_ERRORS) {
      const seen = [];
      const retry = (error, failures) => (seen.push(error), failures < 2);
      const client = reconnect({ setup: () => Promise.reject(thrown), retry });
      client.on('retry', (error) => seen.push(error));
      seen.push(await soon(failureOf(client.get())), await client.closed);
      expect(seen).toHaveLength(5);
      for (const error of seen) expectErrorAround(error, thrown);
    }
  });

  test('a retry function that throws closes the client with that as the cause', async () => {
    for (const thrown of ['text', undefined]) {
      const setup = () => raise(new Error('no luck'));
      const client = reconnect({ setup, retry: () => raise(thrown) });
      expectErrorAround(await soon(client.closed), thrown);
    }
  });

  test('setup, retry and a retry listener may each close their client', async () => {
    const failing = () => raise(new Error('no luck'));
    const clients = [
      reconnect({ setup: () => clients[0].close() }),
      reconnect({ setup: failing, retry: () => (void clients[1].close(), true) }),
      reconnect({ setup: failing }).on('retry', () => clients[2].destroy()),
    ];
    const outcomes = clients.map((client) => outcomeOf(client.get()));
    await soon(Promise.all(clients.map((client) => client.closed)));
    expect(await Promise.all(outcomes)).toEqual(Array(3).fill('ERR_RDMA_CLOSED'));
  });

  test.each(['resource:open', 'error', 'resource:close'])(
    'a subscriber of %s may destroy what it is told of, and throw',
    (name) =>
      catchingUncaught(async (uncaught) => {
        const pd = domainOn(device);
        const told = [];
        const subscriber = ({ resource }) => {
          told.push(resource);
          resource.destroy();
          pd.context.destroy();
          raise('from a subscriber');
        };
        await new Promise(setImmediate);
        subscribe(`node-rdma:${name}`, subscriber);
        try {
          const creating = outcomeOf(pd.createQueuePair({ messages: { size: 8, count: 1 } }));
          pd.allocate(8).destroy(new Error('given up'));
          await soon(Promise.all([creating, pd.context.closed]));
          await new Promise(setImmediate);
        } finally {
          unsubscribe(`node-rdma:${name}`, subscriber);
        }
        await soon(Promise.all(told.map((resource) => resource.closed)));
        expect(uncaught).toEqual(told.map(() => 'from a subscriber'));
      }),
  );
});

anyDeviceWith('sharedReceiveQueues', ({ device, host }) => {
  test.each(['onCompletion', 'a limit listener'])(
    '%s may destroy a shared receive queue, and each receive settles once',
    async (who) => {
      const srq = domainOn(device).createSharedReceiveQueue({ maxRecvWr: 8 });
      const { client, server } = await pair(host, { serverQueuePair: { srq } });
      const local = srq.pd.allocate(8);
      const controller = new AbortController();
      const called = [];
      srq.onCompletion = (id, status) => {
        called.push(id);
        if (status !== 0) controller.abort();
        else if (who === 'onCompletion') srq.destroy();
      };
      if (who !== 'onCompletion') srq.on('limit', () => srq.destroy());
      for (const id of upTo(5)) srq.postRecv(id, local, 0, 8);
      const last = outcomeOf(srq.recv(local, { signal: controller.signal }));
      srq.setLimit(5);
      for (const i of upTo(3)) void outcomeOf(client.send(Buffer.of(i)));
      await soon(Promise.all([srq.closed, server.closed]));
      // Receives are flushed oldest first, so the handler aborts the last before its turn.
      expect(await last).toBe('ABORT_ERR');
      expect([called.sort(), srq.posted]).toEqual([upTo(5), 0]);
    },
  );
});
