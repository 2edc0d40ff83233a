// Ceph: a queue pair was created, the receive buffers ran out, and accept dereferenced NULL.
const { readFileSync, writeFileSync } = require('node:fs');
const support = require('../support');
const { eachDevice, echoServer, eventually, failureOf, inChild, kernelObjects, own } = support;
const { MESSAGES, rdma, roundTrip, shell } = support;
const { refuseTransitions, shrinkCompletionQueues } = require('../support/injection');
const { onlyIf } = require('../support/only-if');

const GROUP = '/sys/fs/cgroup/qp-creation';

eachDevice(({ device, host, iwarp, testOnce }) => {
  let established, server, queuePair;

  beforeEach(async () => {
    queuePair = MESSAGES;
    server = own(await echoServer(host, { queuePair: () => queuePair }));
    established = own(await rdma.connect({ host, port: server.port }));
    await roundTrip(established, 'before');
  });

  /** Makes one request fail on the server alone, and checks that nothing else is disturbed. */
  async function errorOfRequest(provoke, heal = () => (queuePair = MESSAGES)) {
    const [objects, usage] = [kernelObjects(), rdma.budget.usage()];
    const client = await rdma.resolve({ host, port: server.port });
    const reported = new Promise((resolve) => server.listener.once('requestError', resolve));
    provoke();
    const rejection = await failureOf(client.connect()).finally(heal);
    expect(rejection).toMatchObject({ code: 'ERR_RDMA_REJECTED', reason: 'rejected' });
    await eventually(() =>
      expect([kernelObjects(), rdma.budget.usage()]).toEqual([objects, usage]),
    );
    expect(await roundTrip(established, 'after')).toBe('after');
    const next = await rdma.connect({ host, port: server.port });
    expect(await roundTrip(next, 'next')).toBe('next');
    await next.close();
    await eventually(() => server.connections.size === 1);
    return reported;
  }

  testOnce('the rdma cgroup refuses each kernel object in turn', async () => {
    shell(`echo +rdma > /sys/fs/cgroup/cgroup.subtree_control; mkdir -p ${GROUP}`);
    writeFileSync(`${GROUP}/cgroup.procs`, String(process.pid));
    const limit = (objects) =>
      writeFileSync(`${GROUP}/rdma.max`, `${device} hca_object=${objects}`);
    const used = () =>
      Number(RegExp(`${device}.*hca_object=(\\d+)`).exec(readFileSync(`${GROUP}/rdma.current`))[1]);
    try {
      const steps = ['protection domain', 'completion queue', 'queue pair', 'receive buffers'];
      for (const [room, step] of steps.entries()) {
        const error = await errorOfRequest(
          () => limit(used() + room),
          () => limit('max'),
        );
        expect(error).toMatchObject({ code: 'ERR_RDMA_QP_CREATE', step, errno: 11 });
        expect(error.message).toMatch(RegExp(`${step}.*EAGAIN.*cgroup`));
      }
    } finally {
      writeFileSync('/sys/fs/cgroup/cgroup.procs', String(process.pid));
    }
  });

  // rdmavt grants no inline data, and refuses no amount of it.
  const tooMuchInline = [
    'too much inline data',
    { maxInlineData: 4096 },
    'queue pair',
    /maxInlineData 4096.*EINVAL/,
  ];

  testOnce.each([
    ['a depth past the limit', { maxSendWr: 2 ** 24 }, 'limits', /maxSendWr is 16777216/],
    ['too many segments', { maxRecvSge: 1000 }, 'limits', /maxRecvSge is 1000/],
    ...(support.fabric ? [] : [tooMuchInline]),
    ['no room for the buffers', { ...MESSAGES, maxRecvWr: 2 }, 'receive buffers', /maxRecvWr is 2/],
  ])('%s', async (_, options, step, message) => {
    const error = await errorOfRequest(() => (queuePair = options));
    expect(error).toMatchObject({ code: 'ERR_RDMA_QP_CREATE', step });
    expect(error.message).toMatch(message);
  });

  testOnce.each([
    ['queuePairs', 'budget'],
    ['queueBytes', 'budget'],
    ['pinnedBytes', 'receive buffers'],
  ])('the %s budget is spent', async (account, step) => {
    const error = await errorOfRequest(
      () => rdma.budget.set({ [account]: rdma.budget.usage()[account].used }),
      () => rdma.budget.set({ [account]: null }),
    );
    expect(error).toMatchObject({ code: 'ERR_RDMA_BUDGET', step });
  });

  test('the move to INIT fails', async () => {
    let restore;
    const error = await errorOfRequest(
      () => (restore = refuseTransitions()),
      () => restore(),
    );
    expect(error).toMatchObject({ code: 'ERR_RDMA_QP_CREATE', step: 'init' });
  });

  testOnce('the memlock limit leaves no room for the receive buffers', async () => {
    const result = await inChild(
      async ({ echoServer, failureOf, rdma, roundTrip }, host) => {
        rdma.listDevices();
        process.setuid(1000);
        const queuePair = ({ privateData }) => ({
          messages: { size: privateData[0] ? 1 << 20 : 64, count: 2 },
        });
        const { listener, port, close } = await echoServer(host, { queuePair });
        const errors = [];
        listener.on('requestError', ({ code, step }) => errors.push({ code, step }));
        const { reason } = await failureOf(rdma.connect({ host, port, privateData: Buffer.of(1) }));
        const next = await rdma.connect({ host, port });
        const reply = await roundTrip(next, 'next');
        await Promise.all([next.close(), close()]);
        return { errors, reason, reply };
      },
      host,
      { prefix: ['prlimit', '--memlock=65536'] },
    );
    const errors = [{ code: 'ERR_RDMA_MEMLOCK', step: 'receive buffers' }];
    expect(result).toEqual({ errors, reason: 'rejected', reply: 'next' });
  });

  onlyIf(iwarp, () => {
    async function createSmallQueuePairs(context, count) {
      const pd = context.createProtectionDomain();
      const cq = context.createCompletionQueue({ entries: 2 * count });
      for (let i = 0; i < count; i++) {
        await pd.createQueuePair({ sendCq: cq, recvCq: cq, maxSendWr: 1, maxRecvWr: 1 });
      }
      return context.stats().queuePairs;
    }

    test("siw's 72nd queue pair is created like any other", async () => {
      expect(await createSmallQueuePairs(own(rdma.openDevice(device)), 200)).toBe(200);
    });

    test('without the guard queue, its NULL with errno 0 is an ordinary error', async () => {
      const restore = shrinkCompletionQueues(1);
      const context = own(rdma.openDevice(device));
      restore();
      // One of two neighbouring layouts puts a ring at the offset that the provider mistakes.
      const error = await failureOf(async () => {
        await createSmallQueuePairs(context, 40);
        await createSmallQueuePairs(context, 200);
      });
      expect(error).toMatchObject({
        code: 'ERR_RDMA_QP_CREATE',
        errno: 0,
        syscall: 'ibv_create_qp',
      });
    });
  });
});
