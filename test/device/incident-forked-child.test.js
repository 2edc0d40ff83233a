// Ceph on iWARP: a daemon forked, its child used the parent's device contexts, and got EACCES.
const { Worker } = require('node:worker_threads');
const { once } = require('node:events');
const { driverOf } = require('../../dist/lib/drivers/driver');
const support = require('../support');
const { anyDevice, echoServer, eventually, inChild, kernelObjects, own, rdma, roundTrip } = support;

const STALE = 'ERR_RDMA_STALE_CONTEXT';

anyDevice(({ device, host }) => {
  test('a forked child reopens and transfers, and its parent is unharmed', async () => {
    const { port } = own(await echoServer(host));
    const result = await inChild(
      async ({ eventually, failureOf, rdma, roundTrip }, { host, port, forkAddon }) => {
        const { fork, reap, exit } = require(forkAddon);
        const assert = require('node:assert');
        const inherited = await rdma.connect({ host, port });
        const listener = await rdma.listen({ host, port: 0 });
        const region = inherited.pd.allocate(6);
        region.buffer.write('parent');
        await roundTrip(inherited, 'before');
        const pending = inherited.pd.allocateAsync(4096);

        const pid = fork();
        if (pid === 0) {
          try {
            assert.deepEqual(region.buffer, Buffer.alloc(6));
            const uses = [
              pending,
              inherited.send(region),
              () => inherited.pd.allocate(1),
              listener.getRequest(),
            ];
            for (const { code } of await Promise.all(uses.map(failureOf))) {
              assert.equal(code, 'ERR_RDMA_STALE_CONTEXT');
            }
            await Promise.all([inherited.close(), listener.close(), region.close()]);
            const fresh = await rdma.connect({ host, port });
            for (let i = 0; i < 50; i++) assert.equal(await roundTrip(fresh, `c${i}`), `c${i}`);
            await fresh.close();
            assert.equal(rdma.budget.usage().pinnedBytes.used, 0);
            exit(0);
          } catch (error) {
            require('node:fs').writeSync(2, error.stack);
            exit(1);
          }
        }

        let status;
        await eventually(async () => {
          assert.equal(await roundTrip(inherited, 'during'), 'during');
          return (status = reap(pid)) !== -1;
        }, 60_000);
        assert.equal(status, 0);
        await inherited.send(region);
        const echoed = String((await inherited.messages().next()).value.data);
        const [late] = await Promise.all([
          rdma.connect({ host, port: listener.address().port }),
          listener.getRequest().then((conn) => conn.accept()),
        ]);
        await Promise.all([late.close(), inherited.close(), listener.close()]);
        return echoed;
      },
      { host, port, forkAddon: require.resolve('../../build/fork.node') },
      // V8's helper threads do not survive a fork.
      { flags: ['--single-threaded'] },
    );
    expect(result).toBe('parent');
  });

  test('after setuid, what was open is stale and what is opened anew works', async () => {
    const { port } = own(await echoServer(host));
    const result = await inChild(
      async ({ connectedPair, failureOf, rdma, roundTrip, MESSAGES }, input) => {
        const { device, host, port, refusesSends } = input;
        const codeOf = async (use) => (await failureOf(use)).code;
        // Becoming the same user again changes the credentials just as much.
        const dropPrivileges = () => process.setuid(process.getuid() || 1000);
        const codes = {};

        const old = await rdma.connect({ host, port });
        // It sends nothing yet: rxe's retransmit timer would take the next request with no doorbell.
        const byte = old.pd.allocate(1);
        const context = rdma.openDevice(device);
        const reader = old.messages(MESSAGES.messages).next();
        dropPrivileges();
        if (!refusesSends) await failureOf(() => context.query());
        codes.send = await codeOf(old.send(byte));
        codes.reader = await codeOf(reader);
        codes.closed = (await old.closed).code;
        codes.context = await codeOf(() => context.createProtectionDomain());

        // This time nothing old is touched before the next connect.
        const listener = await rdma.listen({ host, port: 0 });
        const taken = codeOf(listener.getRequest());
        dropPrivileges();
        const untouched = rdma.connect({ host, port });
        codes.listener = await taken;
        const replies = [await roundTrip(await untouched, 'reopened')];

        const { client, server } = await connectedPair(host, { queuePair: MESSAGES });
        replies.push(...(await Promise.all([roundTrip(client, 'a'), roundTrip(server, 'b')])));
        await Promise.all([client.close(), server.close(), (await untouched).close()]);
        return { codes: Object.values(codes), replies };
      },
      // Only these ring their doorbell by a write(), which the kernel checks.
      { device, host, port, refusesSends: ['rxe', 'siw'].includes(driverOf(device)) },
    );
    expect(result).toEqual({ codes: Array(5).fill(STALE), replies: ['reopened', 'b', 'a'] });
  });

  test('a stale listener that a client dials fails, instead of spinning on its descriptor', async () => {
    const server = support.startScenario(async ({ rdma }, host) => {
      const listener = await rdma.listen({ host, port: 0 });
      process.setuid(process.getuid());
      console.log(`port ${listener.address().port}`);
      return (await listener.closed).code;
    }, host);
    const port = Number((await server.printed(/port (\d+)/))[1]);
    expect((await support.failureOf(rdma.connect({ host, port }))).code).toBe('ERR_RDMA_REJECTED');
    expect(await server.result()).toBe(STALE);
  });

  test('child_process and cluster leave a busy connection alone', async () => {
    const { port } = own(await echoServer(host));
    const result = await inChild(
      async ({ rdma, roundTrip }, { host, port, workerScript }) => {
        const { exec, execFileSync } = require('node:child_process');
        const cluster = require('node:cluster');
        const { once } = require('node:events');
        const conn = await rdma.connect({ host, port });
        await conn.pd.register(Buffer.from('a small pooled buffer'));
        let [busy, wrong, trips] = [true, 0, 0];
        const traffic = (async () => {
          for (; busy; trips++) if ((await roundTrip(conn, `${trips}`)) !== `${trips}`) wrong++;
        })();
        const descriptors = String(execFileSync('ls', ['-l', '/proc/self/fd']));
        for (let i = 0; i < 5; i++) await once(exec('true'), 'close');
        cluster.setupPrimary({ exec: workerScript, execArgv: [], args: [host, String(port)] });
        const [[reply], [code]] = await ((worker) =>
          Promise.all([once(worker, 'message'), once(worker, 'exit')]))(cluster.fork());
        busy = false;
        await traffic;
        await conn.close();
        return { reply, code, wrong, moved: trips > 0, leaked: descriptors.includes('infiniband') };
      },
      { host, port, workerScript: require.resolve('../fixtures/cluster-worker.js') },
    );
    expect(result).toEqual({
      reply: 'from a worker',
      code: 0,
      wrong: 0,
      moved: true,
      leaked: false,
    });
  });

  test('workers terminated under traffic give back all they held, budget included', async () => {
    const { port } = own(await echoServer(host));
    const mine = own(await rdma.connect({ host, port }));
    await roundTrip(mine, 'before');
    const [objects, usage] = [kernelObjects(), rdma.budget.usage()];
    const busy = async ({ rdma, roundTrip }, target) => {
      const conn = await rdma.connect(target);
      await rdma.listen({ ...target, port: 0 });
      conn.recv(await conn.pd.register(Buffer.alloc(256)));
      const second = await rdma.connect(target);
      require('node:worker_threads').parentPort.postMessage('busy');
      for (;;) {
        await Promise.all([
          roundTrip(second, 'traffic'),
          conn.pd.allocateAsync(1 << 16).then((region) => region.close()),
          rdma.resolve(target).then((resolved) => resolved.close()),
        ]);
      }
    };
    for (const delay of support.sized([30], [0, 30, 100])) {
      const worker = new Worker(support.sourceOf(busy, { host, port }), { eval: true });
      await once(worker, 'message');
      expect(rdma.budget.usage().queuePairs.used).toBeGreaterThanOrEqual(usage.queuePairs.used + 4);
      await support.sleep(delay);
      await worker.terminate();
      await eventually(() =>
        expect([kernelObjects(), rdma.budget.usage()]).toEqual([objects, usage]),
      );
      expect(await roundTrip(mine, 'after')).toBe('after');
    }
  });
});
