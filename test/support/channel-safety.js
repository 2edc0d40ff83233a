/** The part of the channel's suite about who learns what, and about what is lost. */
const { once } = require('node:events');
const { setTimeout: delay } = require('node:timers/promises');
const { codeOf, heldHandler, upTo } = require('./channels');
const { eventually, failureOf, rdmaChannel, sleep } = require('./toolkit');

const MiB = 1 << 20;
const HIDDEN = "The peer's handler failed. The peer has the error.";

/** Runs `body` with a list that collects the process's warnings. */
const withWarnings = (body) => async () => {
  const warnings = [];
  const spy = jest.spyOn(process, 'emitWarning');
  spy.mockImplementation((message, more) => warnings.push({ message, ...more }));
  await body(warnings).finally(() => spy.mockRestore());
};

function privacy(kit, testOnce) {
  const { ReplyError } = rdmaChannel;

  test("a caller sees only a ReplyError's text, and the server gets every other error", async () => {
    const secret = new Error('/srv/private.key');
    const failures = {
      throws() {
        throw secret;
      },
      rejects: () => Promise.reject(secret),
      text: () => Promise.reject('password'),
      number: () => 42,
      unreadable: () => Promise.reject(new Proxy({}, { get: () => failures.throws() })),
      meant: () =>
        Promise.reject(new ReplyError('no such key', { code: 'NOT_FOUND', cause: secret })),
    };
    const { server, client, peer } = await kit.pair({
      onRequest: (data) => failures[data]?.() ?? data,
    });
    const reported = [];
    server.on('handlerError', (error, { channel }) =>
      reported.push([error.message, channel === peer]),
    );
    const errors = [];
    for (const name of Object.keys(failures)) errors.push(await failureOf(client.request(name)));
    for (const size of [1, MiB]) errors.push(await failureOf(peer.request(Buffer.alloc(size))));
    expect(errors.map(({ code, message, remoteCode }) => [code, message, remoteCode])).toEqual([
      ...upTo(5).map(() => ['ERR_RDMA_REMOTE', HIDDEN, undefined]),
      ['ERR_RDMA_REMOTE', 'no such key', 'NOT_FOUND'],
      ...upTo(2).map(() => ['ERR_RDMA_REMOTE', 'The peer has no onRequest handler.', undefined]),
    ]);
    const messages = [/private.key/, /private.key/, /password/, /result must be a string/, /Proxy/];
    expect(reported).toEqual(messages.map((message) => [expect.stringMatching(message), true]));
    expect(String(await client.request('fine'))).toBe('fine');
  });

  testOnce(
    "with no listener a handler's error is a warning, and a peer's text stays text",
    withWarnings(async (warnings) => {
      const forged = '\x1b[2J\r\nINFO\x85\u2028\u202e é';
      const escaped = '\\u001b[2J\\u000d\\u000aINFO\\u0085\\u2028\\u202e é';
      const onRequest = (data) => Promise.reject(new Error(String(data)));
      const { client, peer } = await kit.pair({ onRequest }, { onRequest });
      for (const each of [client, peer])
        expect((await failureOf(each.request(forged))).message).toBe(HIDDEN);
      const warning = {
        message: `A request handler failed: ${escaped}`,
        code: 'RDMA_HANDLER_FAILED',
        detail: expect.stringMatching(/^ +at .*onRequest/),
      };
      expect(warnings).toEqual([warning, warning]);
      const quoting = await kit.pair({
        onRequest: () => Promise.reject(new ReplyError(forged, { code: '\n' })),
      });
      expect(await failureOf(quoting.client.request(''))).toMatchObject({
        message: escaped,
        remoteCode: '\\u000a',
      });
    }),
  );

  testOnce(
    'a handler that stops because its caller gave up has not failed',
    withWarnings(async (warnings) => {
      const started = [];
      const onRequest = (_, { signal }) => (started.push(1), delay(60_000, '', { signal }));
      const { client, peer } = await kit.pair({ onRequest });
      const controller = new AbortController();
      const call = failureOf(client.request('', { signal: controller.signal }));
      await eventually(() => started.length === 1);
      controller.abort();
      await eventually(() => peer.stats().unanswered === 0);
      expect([(await call).name, warnings]).toEqual(['AbortError', []]);
    }),
  );

  test('admit decides before a client is served, and its result is the identity', async () => {
    const asked = [];
    const admit = (client) =>
      new Promise((decide, fail) => asked.push({ ...client, decide, fail }));
    const [onChannel, onChannelError] = [jest.fn(), jest.fn()];
    const onRequest = (_, { channel }) => channel.identity.name;
    const server = await kit.listen({ admit, onChannel, onRequest });
    server.on('channelError', onChannelError);
    const attempt = async (settle) => {
      const connecting = kit.connect(server.address().port, { reconnect: true, timeout: 60_000 });
      await eventually(() => asked.length > 0);
      expect([asked[0].remoteAddress, server.channels.size]).toEqual([kit.host, 0]);
      settle(asked.pop());
      return connecting;
    };
    const refusal = { code: 'ERR_RDMA_REJECTED', reason: 'rejected' };
    const secret = new Error('the database is down');
    expect(await failureOf(attempt(({ decide }) => decide(0)))).toMatchObject(refusal);
    const thrown = await failureOf(attempt(({ fail }) => fail(secret)));
    expect([thrown, thrown.message.includes('database')]).toMatchObject([refusal, false]);
    expect([onChannel.mock.calls, onChannelError.mock.calls.map(([error]) => error)]).toEqual([
      [],
      [secret],
    ]);
    const client = await attempt(({ decide }) => decide({ name: 'alice' }));
    expect(String(await client.request(''))).toBe('alice');
    [...server.channels][0].destroy();
    await eventually(() => asked.length === 1);
  });

  testOnce("admit's signal fires when the client leaves, and at the server's timeout", async () => {
    const signals = [];
    const admit = ({ signal }) => new Promise(() => signals.push(signal));
    const patient = await kit.listen({ admit, timeout: 60_000 });
    const controller = new AbortController();
    const leaving = failureOf(kit.connect(patient.address().port, { signal: controller.signal }));
    await eventually(() => signals.length === 1);
    controller.abort();
    await Promise.all([leaving, once(signals[0], 'abort')]);

    const server = await kit.listen({ admit, timeout: 1500 });
    const [[error], code] = await Promise.all([
      once(server, 'channelError'),
      codeOf(kit.connect(server.address().port)),
    ]);
    expect([error.message, signals[1].reason, code]).toEqual([
      expect.stringMatching(/admit had not decided/),
      error,
      'ERR_RDMA_DISCONNECTED',
    ]);
  });
}

function losses(kit, testOnce) {
  const reconnect = { minDelay: 10, maxDelay: 100 };
  const readInto = (got) => async (channel) => {
    for await (const data of channel) got.push(String(data));
  };

  /** Destroys a server, and waits until its client has reached a new one. */
  async function restart({ server, client, port }, options) {
    server.destroy();
    await server.closed;
    const next = await kit.listen({ port, ...options });
    await eventually(() => client.state === 'connected' && client.stats().reconnects > 0);
    return next;
  }

  test(
    'messages that a reconnect has lost reject the next send, and show in closed',
    withWarnings(async (warnings) => {
      const pair = await kit.pair({}, { reconnect });
      const { client } = pair;
      await Promise.all([client.send('never read'), client.send('nor this')]);
      const got = [];
      await restart(pair, { onChannel: readInto(got) });
      const loss = await failureOf(client.send('after the gap'));
      expect([loss.code, loss.lostMessages, loss.message]).toEqual([
        'ERR_RDMA_DISCONNECTED',
        2,
        expect.stringMatching(/last 2 messages .* may be lost/),
      ]);
      await client.send('again');
      await client.close();
      expect([got, await client.closed]).toEqual([['again'], loss]);
      expect(warnings).toEqual([{ message: loss.message, code: 'RDMA_MESSAGES_LOST' }]);
    }),
  );

  testOnce(
    'messages that the peer has read are not reported as lost',
    withWarnings(async (warnings) => {
      const got = [];
      const pair = await kit.pair({ onChannel: readInto(got), onRequest() {} }, { reconnect });
      await pair.client.send('read');
      await eventually(() => got.length === 1);
      await pair.client.request('');
      await restart(pair, { onChannel: readInto(got) });
      await pair.client.send('next');
      await pair.client.close();
      expect([got, await pair.client.closed, warnings]).toEqual([['read', 'next'], undefined, []]);
    }),
  );

  testOnce(
    'a reader whose connection cut a message short is told before it gets a later one',
    async () => {
      const pair = await kit.pair({ onRequest() {} }, { reconnect });
      const { client, peer } = pair;
      await Promise.all([client.messages().next(), peer.send('')]);
      await peer.send(Buffer.alloc(20_000));
      // It is announced, and waits for room behind the first.
      void peer.send(Buffer.allocUnsafeSlow(33 * MiB));
      await client.request('');
      await restart(pair, { onChannel: (channel) => channel.send('later') });
      const lengths = [];
      const gap = await failureOf(async () => {
        for await (const { length } of client) lengths.push(length);
      });
      expect([lengths, gap.message]).toEqual([[20_000], expect.stringMatching(/some are missing/)]);
      expect(String((await client.messages().next()).value)).toBe('later');
    },
  );

  test('a reader that closes gets no message after one that it had no room for', async () => {
    const { client, peer } = await kit.pair({ onRequest() {} });
    await Promise.all([client.messages().next(), peer.send('')]);
    await peer.send(Buffer.alloc(20_000, 1));
    const later = [Buffer.allocUnsafeSlow(33 * MiB), Buffer.of(3), Buffer.alloc(20_000, 4)];
    const codes = Promise.all(later.map((data) => codeOf(peer.send(data))));
    await client.request('');
    await client.close({ timeout: 60_000 });
    const got = [];
    for await (const data of client) got.push(data[0]);
    expect([got, await codes]).toEqual([[1], later.map(() => 'ERR_RDMA_CLOSED')]);
    for (const { closed } of [client, peer]) expect((await closed).code).toBe('ERR_RDMA_CLOSED');
  });

  testOnce('closed shows a confirmed message that destroy() may have dropped', async () => {
    const { client } = await kit.pair();
    await client.send('unread');
    await sleep(20);
    client.destroy();
    expect((await client.closed).code).toBe('ERR_RDMA_CLOSED');
  });

  testOnce("a server's closed shows the calls that it cut off, and nothing otherwise", async () => {
    const outcomes = [];
    for (const end of [(it) => it.close({ timeout: 10 }), (it) => it.destroy()]) {
      const held = heldHandler();
      const { server, client } = await kit.pair(held);
      client.request('never').catch(() => {});
      await held.reached(1);
      end(server);
      outcomes.push((await server.closed).code);
    }
    const { server } = await kit.pair();
    server.destroy();
    expect([...outcomes, await server.closed]).toEqual([
      'ERR_RDMA_TIMEOUT',
      'ERR_RDMA_CLOSED',
      undefined,
    ]);
  });
}

module.exports = { losses, privacy };
