// The controls of the simulated devices, through the public API.
const { errno } = require('node:os').constants;
const { buildSimulator } = require('../../dist/scripts/simulator');
const { simulate } = require('../support/simulate');

const [ROCE, IWARP] = ['192.0.2.1', '198.51.100.1'];
const toolkit = require.resolve('../support/toolkit');

beforeAll(() => void buildSimulator());

test('objects() counts what is open', async () => {
  const [open, closed] = await simulate(async (simulator, rdma) => {
    const context = rdma.openDevice('sim_roce0');
    const pd = context.createProtectionDomain();
    pd.allocate(1, { remoteRead: true });
    await Promise.all([pd.createQueuePair(), pd.createQueuePair()]);
    const open = simulator.objects();
    await context.close();
    return [open, simulator.objects()];
  });
  expect(open).toMatchObject({ context: 1, pd: 1, mr: 1, qp: 2, srq: 0, cm_id: 0 });
  expect(new Set(Object.values(closed))).toEqual(new Set([0]));
});

test('each device has as many queue pairs as it reports', async () => {
  const scenario = async (_, rdma, native) => {
    const addon = require(native).native();
    const counts = [];
    for (const name of ['sim_roce0', 'sim_iwarp0']) {
      const context = rdma.openDevice(name);
      const [pd, cq] = [context.createProtectionDomain(), context.createCompletionQueue()];
      const create = addon.createQueuePair;
      let wanted;
      addon.createQueuePair = (given) => create((wanted = given));
      await pd.createQueuePair({ sendCq: cq, recvCq: cq, maxSendWr: 1, maxRecvWr: 1 });
      addon.createQueuePair = create;
      const { maxQp } = context.query();
      const more = await Promise.allSettled(Array.from({ length: maxQp }, () => create(wanted)));
      counts.push([maxQp, 1 + more.filter(({ status }) => status === 'fulfilled').length]);
    }
    return counts;
  };
  const input = require.resolve('../../dist/lib/core/native');
  expect(await simulate(scenario, { input })).toEqual(Array(2).fill([16384, 16384]));
});

test('another process reaches a port that is bound on both devices', async () => {
  const scenario = async (_, rdma, { hosts, library }) => {
    const { promisify } = require('node:util');
    const execFile = promisify(require('node:child_process').execFile);
    const replies = [];
    let port = 0;
    for (const host of hosts) {
      const listener = await rdma.listen({ host, port });
      port = listener.address().port;
      void listener.getRequest().then((conn) => conn.accept());
    }
    for (const host of hosts) {
      const client = `require('${library}').connect({ host: '${host}', port: ${port} })
        .then((conn) => (console.log(conn.device), conn.close()))`;
      replies.push((await execFile(process.execPath, ['-e', client])).stdout);
    }
    return replies;
  };
  const input = { hosts: [ROCE, IWARP], library: require.resolve('../..') };
  expect(await simulate(scenario, { input })).toEqual(['sim_roce0\n', 'sim_iwarp0\n']);
});

describe.each([ROCE, IWARP])('a silenced queue pair at %s', (host) => {
  const input = { host, toolkit };

  test('exchanges nothing until it is heard again', async () => {
    const scenario = async (simulator, _, { host, toolkit }) => {
      const { connectedPair, MESSAGES, sleep } = require(toolkit);
      const connect = { ackTimeout: 12, retryCount: 7 };
      const { client, server } = await connectedPair(host, { queuePair: MESSAGES, connect });
      simulator.silence(server.qp.number);
      const arrival = server.messages().next();
      const sent = client.send(Buffer.from('late'));
      const early = await Promise.race([arrival, sleep(100, 'nothing')]);
      simulator.silence(server.qp.number, false);
      await sent;
      return [early, String((await arrival).value.data)];
    };
    // With rxe's endless retries, a slow machine cannot make the sender give up.
    expect(await simulate(scenario, { input, profile: 'rxe' })).toEqual(['nothing', 'late']);
  });

  test('does not even disconnect, and its peer fails at a scaled timeout', async () => {
    const scenario = async (simulator, _, { host, toolkit }) => {
      const { connectedPair, failureOf, sleep } = require(toolkit);
      const { client, server } = await connectedPair(host);
      simulator.silence(server.qp.number);
      server.destroy();
      await server.closed;
      const state = await sleep(50).then(() => client.state);
      simulator.configure({ timeoutScale: 0.00001 });
      return [state, (await failureOf(client.send(Buffer.of(1)))).code];
    };
    const code = host === ROCE ? 'ERR_RDMA_COMPLETION' : 'ERR_RDMA_FLUSHED';
    expect(await simulate(scenario, { input })).toEqual(['connected', code]);
  });
});

test("a silent siw peer shows as retransmissions in TCP's table", async () => {
  const scenario = async (simulator, _, { host, toolkit }) => {
    const { connectedPair, eventually, MESSAGES } = require(toolkit);
    const { client, server } = await connectedPair(host, { queuePair: MESSAGES });
    simulator.configure({ timeoutScale: 0.05 });
    simulator.silence(server.qp.number);
    await client.send(Buffer.of(1));
    const port = client.localPort.toString(16).toUpperCase();
    const row = RegExp(`:${port} \\S+ 01 \\S+ \\S+ 0000000[1-9A-F]`);
    const table = () => require('node:fs').readFileSync('/proc/net/tcp', 'utf8');
    await eventually(() => row.test(table()));
    simulator.silence(server.qp.number, false);
    await eventually(() => !row.test(table()));
    return [...(await server.messages().next()).value.data];
  };
  const input = { host: IWARP, toolkit };
  expect(await simulate(scenario, { input, profile: 'siw' })).toEqual([1]);
});

test('lost packets are sent again, and no atomic is carried out twice', async () => {
  const scenario = async (simulator, _, { host, toolkit }) => {
    const { client, server } = await require(toolkit).connectedPair(host, {
      connect: { retryCount: 7 },
    });
    const counter = server.pd.allocate(8, { remoteAtomic: true });
    const sent = () => Number(client.pd.context.portCounters().sent_pkts);
    const add = () =>
      Promise.all(Array.from({ length: 100 }, () => client.fetchAdd(counter.remote, 1n)));
    const start = sent();
    await add();
    const lossless = sent() - start;
    simulator.configure({ failureRate: 0.1, timeoutScale: 0 });
    const seen = (await add()).map(Number);
    return { seen, extraPackets: sent() - start - 2 * lossless };
  };
  const input = { host: ROCE, toolkit };
  const { seen, extraPackets } = await simulate(scenario, { input, profile: 'rxe' });
  expect(seen).toEqual(Array.from({ length: 100 }, (_, i) => 100 + i));
  expect(extraPackets).toBeGreaterThan(20);
});

test('the seed decides which calls fail, and failNext picks one', async () => {
  const { first, again, other, picked } = await simulate((simulator, rdma) => {
    const context = rdma.openDevice('sim_roce0');
    const attempts = (length) =>
      Array.from({ length }, () => {
        try {
          return context.createProtectionDomain() && 0;
        } catch (error) {
          return error.errno;
        }
      });
    simulator.failNext('ibv_alloc_pd', 11, 1);
    const picked = attempts(3);
    simulator.configure({ failureRate: 0.5 });
    const [first, again, other] = [7, 7, 8].map((seed) => (simulator.reseed(seed), attempts(40)));
    return { first, again, other, picked };
  });
  expect(picked).toEqual([0, errno.EAGAIN, 0]);
  expect(new Set(first)).toEqual(new Set([0, errno.ENOMEM]));
  expect(again).toEqual(first);
  expect(other).not.toEqual(first);
});

test('pinning is refused at the memlock limit', async () => {
  const scenario = async (_, rdma, toolkit) => {
    require(toolkit).becomeOrdinaryUser();
    rdma.budget.set({ pinnedBytes: Infinity });
    const pd = rdma.openDevice('sim_roce0').createProtectionDomain();
    const attempt = () => pd.allocateAsync(40_960, { remoteRead: true });
    await attempt();
    const { code, syscall } = await attempt().catch((error) => error);
    const status = require('node:fs').readFileSync('/proc/self/status', 'utf8');
    return [code, syscall, /VmPin:\s*(.*)/.exec(status)[1]];
  };
  const outcome = await simulate(scenario, {
    input: toolkit,
    prefix: ['prlimit', '--memlock=65536'],
  });
  expect(outcome).toEqual(['ERR_RDMA_MEMLOCK', 'ibv_reg_mr', '40 kB']);
});

test('bad settings and arguments are refused by name', async () => {
  const open = (_, rdma) => rdma.listDevices();
  await expect(simulate(open, { profile: 'rxe,nonesuch' })).rejects.toThrow(
    /RDMA_SIMULATOR_PROFILE must be .* but is 'rxe,nonesuch'/,
  );
  await expect(simulate((simulator) => simulator.silence('7'))).rejects.toThrow(
    /qpNumber must be a number/,
  );
});

test('a modelled link takes at least its latency, its line rate and its cost of registering', async () => {
  const scenario = async (simulator, _, { host, toolkit }) => {
    const { client, server } = await require(toolkit).connectedPair(host);
    const { remote } = server.pd.allocate(1 << 20, { remoteWrite: true });
    const local = client.pd.allocate(1 << 20);
    const timed = async (settings, run) => {
      simulator.configure({ latency: 0, lineRate: 0, ...settings });
      const start = performance.now();
      await run();
      return performance.now() - start;
    };
    return [
      await timed({ latency: 50_000 }, () => client.write(local.slice(0, 1), remote)),
      await timed({ lineRate: 0.08 }, () => client.write(local, remote)),
      await timed({ registerCost: 50_000, registerCostPerMiB: 25_000 }, () =>
        client.pd.allocate(2 << 20),
      ),
    ];
  };
  const times = await simulate(scenario, { input: { host: ROCE, toolkit } });
  expect(times.map((milliseconds) => milliseconds >= 100)).toEqual([true, true, true]);
});
