/** The part of the channel's suite about the balancer. */
const { codeOf, heldHandler, upTo } = require('./channels');
const { eventually, failureOf, patternOf, rdmaChannel, sized } = require('./toolkit');

const reconnect = { minDelay: 10, maxDelay: 100 };
const portOf = (server) => server.address().port;
const statesOf = (balancer) => balancer.stats().targets.map(({ state }) => state);

function balancing(kit, testOnce) {
  async function spread(handlers, options) {
    const servers = await Promise.all(handlers.map((each) => kit.listen(each)));
    const balancer = kit.balancer(servers.map(portOf), { reconnect, ...options });
    await eventually(() => statesOf(balancer).every((state) => state === 'connected'));
    return { servers, balancer };
  }
  const named = (name) => ({
    onRequest: () => name,
    onStream: (stream) => stream.end(name).resume(),
  });

  test('calls take turns among idle targets, and avoid one that has work', async () => {
    const held = heldHandler();
    const { balancer } = await spread([held, named('b'), named('c')]);
    const stuck = failureOf(balancer.request('', { timeout: 1500 }));
    await held.reached(1);
    const ask = async () => String(await balancer.request(''));
    expect([await ask(), await ask(), await ask()]).toEqual(['b', 'c', 'b']);
    // A call that has timed out still shows that its server is behind.
    expect(await stuck).toMatchObject({ code: 'ERR_RDMA_TIMEOUT', sent: true });
    expect([await ask(), (await balancer.openStream().end().toArray()).join()]).toEqual(['c', 'b']);
    expect(balancer.stats().targets.map(({ calls }) => calls)).toEqual([1, 3, 2]);
  });

  test('a call that may have run is repeated only if it is idempotent', async () => {
    const held = heldHandler();
    const { servers, balancer } = await spread([held]);
    const [data, into] = [patternOf(40_000), Buffer.alloc(40_000)];
    const calls = [
      failureOf(balancer.request('once')),
      balancer.request(data, { idempotent: true, into }),
    ];
    await held.reached(2);
    const other = await kit.listen({ onRequest: (each) => each });
    balancer.setTargets(
      [servers[0], other].map((each) => ({ host: kit.host, port: portOf(each) })),
    );
    servers[0].destroy();
    expect(await calls[0]).toMatchObject({ code: 'ERR_RDMA_DISCONNECTED', sent: true });
    expect([(await calls[1]).length, into.equals(data), balancer.stats().repeats]).toEqual([
      40_000,
      true,
      1,
    ]);
    expect(other.stats().requestsReceived).toBe(1);
  });

  testOnce(
    'a call that was not sent is repeated by itself, with the bytes that it had',
    async () => {
      const held = heldHandler();
      const { servers, balancer } = await spread([
        { onRequest: held.onRequest, maxBufferedBytes: 1 },
      ]);
      const port = portOf(servers[0]);
      const data = Buffer.alloc(16 << 10, 1);
      const sent = upTo(2).map(() => failureOf(balancer.request(data)));
      const unsent = balancer.request(data);
      data.fill(2);
      await eventually(() => servers[0].stats().unanswered === 2);
      servers[0].destroy();
      await Promise.all([...sent, servers[0].closed]);
      await eventually(() => statesOf(balancer)[0] === 'resting');
      await kit.listen({ port, onRequest: (each) => String(each[0]) });
      expect([String(await unsent), statesOf(balancer)]).toEqual(['1', ['connected']]);
    },
  );

  testOnce(
    "a handler's error is not repeated, nor for good a call that ends its servers",
    async () => {
      let runs = 0;
      const onRequest = {
        fail: () => Promise.reject(new rdmaChannel.ReplyError(String(++runs))),
        poison: (_, { channel }) => void (runs++, channel.destroy()),
      };
      const { balancer } = await spread([{ onRequest }]);
      expect(await codeOf(balancer.request('', { method: 'fail', idempotent: true }))).toBe(
        'ERR_RDMA_REMOTE',
      );
      expect(await codeOf(balancer.request('', { method: 'poison', idempotent: true }))).toBe(
        'ERR_RDMA_DISCONNECTED',
      );
      expect(runs).toBe(1 + 3);
    },
  );

  test('a rolling restart under load fails no call', async () => {
    const handler = { onRequest: (data) => new Promise((resolve) => setTimeout(resolve, 2, data)) };
    const { servers, balancer } = await spread([handler, handler]);
    let [isOver, wrong] = [false, 0];
    const load = upTo(4).map(async (lane) => {
      const data = patternOf(lane === 0 ? 40_000 : 100, lane);
      while (!isOver) wrong += Number(!(await balancer.request(data)).equals(data));
    });
    for (const round of upTo(sized(2, 6))) {
      const [index, port] = [round % 2, portOf(servers[round % 2])];
      await servers[index].close({ timeout: 60_000 });
      expect(await servers[index].closed).toBeUndefined();
      servers[index] = await kit.listen({ ...handler, port });
      await eventually(() => servers[index].stats().requestsReceived > 0);
    }
    isOver = true;
    await Promise.all(load);
    await balancer.close({ timeout: 60_000 });
    expect([wrong, await balancer.closed]).toEqual([0, undefined]);
  });

  testOnce(
    'a target that is taken off the list finishes its calls, and so does a close',
    async () => {
      const held = heldHandler();
      const { servers, balancer } = await spread([held]);
      const call = balancer.request('');
      await held.reached(1);
      balancer.setTargets([]);
      const waiting = failureOf(balancer.request(''));
      const closing = balancer.close({ timeout: 60_000 });
      expect(await waiting).toMatchObject({ code: 'ERR_RDMA_CLOSED', sent: false });
      held.calls[0].answer('done');
      await closing;
      expect(String(await call)).toBe('done');
      await eventually(() => servers[0].channels.size === 0);
    },
  );

  testOnce('with no target that will have it, a call fails and names the cause', async () => {
    const server = await kit.listen({ admit: () => false });
    const refused = kit.balancer([portOf(server)]);
    expect(await failureOf(refused.request(''))).toMatchObject({
      code: 'ERR_RDMA_REJECTED',
      sent: false,
    });
    await Promise.all([refused.close(), server.close()]);
    const lonely = kit.balancer([], { timeout: 20 });
    expect((await failureOf(lonely.request(''))).message).toMatch(/no targets/);
    expect(() => kit.balancer([0])).toThrow(/port must be/);
    expect(() => lonely.setTargets([{ hots: 'a' }])).toThrow(/no option 'hots'/);
    expect(await codeOf(lonely.request('', { idempotent: 1 }))).toBe('ERR_INVALID_ARG_TYPE');
  });
}

module.exports = { balancing };
