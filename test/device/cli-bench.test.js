const { anyDevice, failureOf, own, rdma, testLogic } = require('../support');
const { cli, cliJson, startCli, startServer, stopClis } = require('../support/cli-runner');

const containing = expect.stringContaining;

// The wire format, written out, since servers and clients of other releases must understand it.
const MAGIC = Buffer.from('NRB1');
const REASONS = { protocol: 0, busy: 1, size: 2, depth: 3 };
const encode = (...fields) =>
  Buffer.concat([MAGIC, Buffer.from(new Uint32Array(fields).buffer).swap32()]);
const plan = ({ size = 64, depth = 1 } = {}) => encode(size, depth, 1);

anyDevice(({ device, host }) => {
  afterEach(stopClis);

  test('it sweeps every operation over the sizes, and counts the sends that the server got', async () => {
    const server = await startServer('bench', host, '--once');
    const { results, ...report } = await cliJson(`bench ${server.address} -s 64k,1 -t 30ms -d 8`);
    expect(report).toMatchObject({ code: 0, device, depth: 8, stderr: '' });
    expect(results.map(({ operation, size }) => `${operation} ${size}`)).toEqual(
      ['write', 'read', 'send'].flatMap((operation) => [`${operation} 1`, `${operation} 65536`]),
    );
    for (const { size, operations, seconds, bytesPerSecond, latencyUs } of results) {
      expect(operations).toBeGreaterThanOrEqual(8);
      expect(bytesPerSecond).toBeCloseTo((operations * size) / seconds);
      expect(latencyUs.p99).toBeGreaterThanOrEqual(latencyUs.p50);
    }
    const { code, stdout } = await server.exited;
    const counted = results
      .slice(4)
      .reduce((sum, each) => sum + each.operations + each.latencyUs.samples, 0);
    expect(code).toBe(0);
    expect(Number(/(\d+) sends/.exec(stdout)[1])).toBeGreaterThan(counted); // by the warm-up
  });

  test('with --channel it measures calls from a pool and from Buffers', async () => {
    const server = await startServer('bench', host, '--channel --max-size 1M');
    const refused = await cli(`bench ${server.address} --channel -s 2M -t 1ms`);
    expect([refused.code, refused.stderr]).toEqual([1, containing('sizes up to 1 MiB')]);
    await server.printed(/left after/);
    const { results, ...report } = await cliJson(
      `bench ${server.address} --channel -s 64k,1 -t 30ms -d 4`,
    );
    expect(report).toMatchObject({ code: 0, device, depth: 4, stderr: '' });
    expect(
      results.map(({ operation, size, operations }) => [operation, size, operations >= 4]),
    ).toEqual(
      ['pool', 'buffer'].flatMap((operation) => [1, 65_536].map((size) => [operation, size, true])),
    );
    expect((await cli(`bench ${server.address} --channel --op read`)).code).toBe(2);
    expect((await cli(`bench ${server.address} -s 1`)).stderr).toMatch(/refused the connection/);
  });

  test('on a terminal it shows progress, and Ctrl-C draws what it has measured', async () => {
    const server = await startServer('bench', host, '--spin 50us');
    const line = `bench ${server.address} -o send -s 1..64k -t 200ms -d 1 --spin 50us`;
    const client = startCli(line, { columns: 80, env: { NO_COLOR: '1' } });
    await client.printed(/\[2\/17\] send 2 B/, 'stderr');
    const { code, stdout } = await client.interrupt();
    expect([code, stdout]).toEqual([
      130,
      expect.stringMatching(/SEND +p50.*\n +1 B .*B\/s +[█-▏]/),
    ]);
    await server.printed(/left after/);
  });

  test('the server refuses what passes its limits, and the client says which', async () => {
    const server = await startServer('bench', host, '--max-size 1M --max-time 10s');
    const refusalOf = async (flags) => {
      const { code, stderr } = await cli(`bench ${server.address} ${flags}`);
      return `${code} ${stderr}`;
    };
    expect(await refusalOf('-s 2M -t 1ms')).toMatch(/^1 .*sizes up to 1 MiB.*--max-size/);
    expect(await refusalOf('-s 1 -t 5s')).toMatch(/^1 .*allows a client 10 s.*--max-time/);
    rdma.budget.set({ pinnedBytes: 2.5 * 2 ** 20 }); // The client takes 2 MiB of it first.
    expect(await refusalOf('-s 1M -t 1ms')).toMatch(/^1 .*server cannot pin 1 MiB/);
  });

  testLogic('the server checks a plan for itself, and holds a client to its time', async () => {
    const { port, ...server } = await startServer('bench', host, '--max-time 3s');
    const expectRefusal = async (privateData, reason, limit = 0) => {
      const error = await failureOf(rdma.connect({ host, port, privateData }));
      expect(error.privateData.subarray(0, 12)).toEqual(encode(REASONS[reason], limit));
    };
    await expectRefusal(Buffer.from('hello'), 'protocol');
    await expectRefusal(plan({ size: 0 }), 'protocol');
    await expectRefusal(plan({ size: 2 ** 32 - 1 }), 'size', 64 << 20);
    await expectRefusal(plan({ depth: 0 }), 'depth', 1024);
    await expectRefusal(plan({ depth: 2 ** 32 - 1 }), 'depth', 1024);

    const idler = own(await rdma.connect({ host, port, privateData: plan() }));
    await expectRefusal(plan(), 'busy');
    await idler.closed;
    await server.printed(/stayed past --max-time/);
    expect((await cli(`bench ${server.address} -s 1 -t 1ms`)).code).toBe(0);
  });

  test("a client that reaches the other command's server is told so", async () => {
    const [bench, ping] = [await startServer('bench', host), await startServer('ping', host)];
    expect([await cli(`ping ${bench.address}`), await cli(`bench ${ping.address}`)]).toMatchObject([
      { code: 1, stderr: containing('Check that it is a ping server') },
      { code: 1, stderr: containing('not this version of node-rdma bench') },
    ]);
  });

  describe('the client does not believe a server', () => {
    async function complaintAbout({ granted = 64, receipt }) {
      const queuePair = { messages: { size: 64, count: 8 } };
      const listener = own(await rdma.listen({ host, port: 0, queuePair }));
      const client = cli(`bench ${host} -p ${listener.address().port} -o send -s 64 -t 1ms -d 1`);
      const conn = own(await listener.getRequest());
      const { remote } = conn.pd.allocate(granted, { remoteRead: true });
      const answer = async () => {
        await conn.accept({ privateData: Buffer.concat([MAGIC, remote.toBytes()]) });
        while (!(await conn.messages().next()).done) await conn.send(Buffer.of(0, 0, 0, receipt));
      };
      const [{ value }] = await Promise.allSettled([client, answer()]);
      return value;
    }

    test.each([
      ['that grants too little', { granted: 8 }, 'granted 8 bytes'],
      ['that acknowledges too much', { receipt: 200 }, 'receipt that fits no sends'],
      ['that lacks the bytes it was sent', { receipt: 1 }, 'send of 64 B arrived changed'],
    ])('%s', async (_, behaviour, message) => {
      expect(await complaintAbout(behaviour)).toMatchObject({
        code: 1,
        stderr: containing(message),
      });
    });
  });
});
