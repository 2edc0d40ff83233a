/** The part of the channel's suite about running a service: the gate, methods, deadlines, draining and watching. */
const { AsyncLocalStorage } = require('node:async_hooks');
const { createHmac } = require('node:crypto');
const diagnostics = require('node:diagnostics_channel');
const { once } = require('node:events');
const { codeOf, echo, heldHandler, upTo } = require('./channels');
const { startScenario } = require('./processes');
const { eventually, failureOf, rdma, rdmaChannel, sized, sleep } = require('./toolkit');

const KiB = 1 << 10;
const reconnect = { minDelay: 10, maxDelay: 100 };

function gate(kit, testOnce) {
  test('credentials answer a fresh challenge on every connection', async () => {
    const sign = (key, challenge) => createHmac('sha256', key).update(challenge).digest();
    const challenges = [];
    function admit({ credentials, challenge }) {
      challenges.push(challenge.toString('hex'));
      return credentials?.equals(sign('key', challenge)) && 'alice';
    }
    const { server, port, client, peer } = await kit.pair(
      { admit, onRequest: (_, { channel }) => channel.identity },
      { credentials: async (challenge) => sign('key', challenge), reconnect },
    );
    peer.destroy();
    await eventually(() => client.stats().reconnects === 1);
    expect(String(await client.request(''))).toBe('alice');
    const before = rdma.metrics().requestErrors;
    for (const credentials of [undefined, sign('key', Buffer.from(challenges[0], 'hex'))]) {
      expect(await codeOf(kit.connect(port, { credentials }))).toBe('ERR_RDMA_REJECTED');
    }
    expect([new Set(challenges).size, challenges[0].length]).toEqual([4, 64]);
    expect([server.stats().refused, rdma.metrics().requestErrors - before]).toEqual([2, 2]);
  });

  testOnce(
    'credentials have 4,096 bytes at most, and what their function throws is the error',
    async () => {
      const server = await kit.listen({ admit: ({ credentials }) => credentials.length });
      server.on('channelError', () => {});
      const connect = (credentials) => kit.connect(server.address().port, { credentials });
      await connect('x'.repeat(4096));
      expect([...server.channels][0].identity).toBe(4096);
      const secret = new Error('no token');
      const wrong = [
        'x'.repeat(4097),
        () => Buffer.alloc(KiB * 20),
        7,
        () => Promise.reject(secret),
      ];
      const errors = await Promise.all(wrong.map((each) => failureOf(connect(each))));
      const messages = [/4097 bytes/, /limit is 4096/, /credentials must be/, /no token/];
      expect(errors.map(({ message }) => message)).toEqual(
        messages.map((each) => expect.stringMatching(each)),
      );
    },
  );

  testOnce('a client that onChannel turns away later is told so too', async () => {
    const onChannel = async (channel) => {
      await channel.messages().next();
      throw new Error('wrong password');
    };
    const { server, client } = await kit.pair({ onChannel });
    server.on('channelError', () => {});
    await client.send('password');
    expect((await client.closed).code).toBe('ERR_RDMA_REJECTED');
  });
}

function methods(kit, testOnce) {
  test('a method picks its handler, which gets the headers', async () => {
    const describe = ({ length }, { method, headers }) => JSON.stringify([length, method, headers]);
    const { client, peer } = await kit.pair(
      { onRequest: { gét: describe } },
      { onRequest: describe },
    );
    const headers = JSON.parse('{ "__proto__": "a", "": "", "Ünï": "c\\u0000ode" }');
    for (const size of [1, 20 * KiB]) {
      const options = { method: 'gét', headers: { ...headers, absent: undefined } };
      const reply = await client.request(Buffer.alloc(size), options);
      expect(String(reply)).toBe(JSON.stringify([size, 'gét', headers]));
    }
    expect(String(await peer.request(''))).toBe('[0,null,{}]');
    for (const method of ['constructor', 'GÉT', undefined]) {
      expect(await failureOf(client.request(Buffer.alloc(20 * KiB), { method }))).toMatchObject({
        code: 'ERR_RDMA_REMOTE',
        remoteCode: 'UNKNOWN_METHOD',
        message: expect.stringMatching(method ?? 'no method'),
        sent: false,
      });
    }
  });

  testOnce('a method and headers reach their limits, and are refused past them', async () => {
    const onRequest = (_, { method, headers }) => String([method.length, headers.a.length]);
    const { client } = await kit.pair({ onRequest });
    const call = (method, a) => client.request(Buffer.alloc(16 * KiB), { method, headers: { a } });
    expect(String(await call('m'.repeat(256), 'v'.repeat(8185)))).toBe('256,8185');
    const wrong = [
      call('m'.repeat(257), ''),
      call('m', 'v'.repeat(8186)),
      call('', ''),
      call('m', 1),
    ];
    const messages = [
      /limit is 256/,
      /limit is 8192/,
      /method must not be empty/,
      /'a' must be a string/,
    ];
    expect((await Promise.all(wrong.map(failureOf))).map(({ message }) => message)).toEqual(
      messages.map((each) => expect.stringMatching(each)),
    );
  });

  testOnce("a handler gets the caller's deadline, and handlerError names its method", async () => {
    const onRequest = { when: (_, { deadline }) => String(deadline), fail: () => 7 };
    const { server, client } = await kit.pair({ onRequest });
    const earliest = Date.now() + 60_000;
    const deadline = Number(await client.request('', { method: 'when', timeout: 60_000 }));
    expect([deadline >= earliest - 2, deadline <= Date.now() + 65_000]).toEqual([true, true]);
    expect(String(await client.request('', { method: 'when' }))).toBe('undefined');
    const [[, call], error] = await Promise.all([
      once(server, 'handlerError'),
      failureOf(client.request('', { method: 'fail' })),
    ]);
    expect([call.method, error.sent, server.stats().handlerErrors]).toEqual(['fail', true, 1]);
  });

  test('calls that expire or are cancelled while the server stands still never start', async () => {
    const scenario = async ({ rdmaChannel }, to) => {
      let started = 0;
      const stall = () => {
        require('node:fs').writeSync(1, 'stalled\n');
        require('node:fs').readSync(0, Buffer.alloc(1));
      };
      const onRequest = { stall, work: () => void started++, count: () => String(started) };
      const server = await rdmaChannel.listenChannels({ ...to, port: 0, onRequest });
      console.log(`port ${server.address().port}`);
      await new Promise(() => {});
    };
    const server = startScenario(scenario, { host: kit.host, ...kit.common });
    const client = await kit.connect(Number((await server.printed(/port (\d+)/))[1]));
    const stalled = client.request('', { method: 'stall' });
    await server.printed(/stalled/);
    const stop = new AbortController();
    const work = (options) =>
      failureOf(client.request(Buffer.alloc(KiB), { method: 'work', ...options }));
    const calls = upTo(60).map((i) => work(i % 2 ? { timeout: 20 } : { signal: stop.signal }));
    await sleep(sized(300, 1000));
    stop.abort();
    await Promise.all(calls);

    server.child.stdin.write('\n');
    await stalled;
    expect(String(await client.request('', { method: 'count' }))).toBe('0');
  });

  testOnce('error.sent tells a call that may have run from one that cannot have', async () => {
    const held = heldHandler();
    const { server, client } = await kit.pair({ onRequest: held.onRequest, maxBufferedBytes: 1 });
    const running = failureOf(client.request('runs'));
    await held.reached(1);
    // There is credit for the first of these, and no room for the handler of any.
    const [arrived, waiting] = upTo(2).map(() => failureOf(client.request(Buffer.alloc(16 * KiB))));
    await eventually(() => server.stats().unanswered === 2);
    server.destroy();
    const errors = [
      await running,
      await arrived,
      await waiting,
      await failureOf(client.request('')),
    ];
    expect(
      errors.map((error) => [error instanceof rdma.RdmaError, error.code, error.sent]),
    ).toEqual([
      [true, 'ERR_RDMA_DISCONNECTED', true],
      [true, 'ERR_RDMA_DISCONNECTED', true],
      [true, 'ERR_RDMA_DISCONNECTED', false],
      [true, 'ERR_RDMA_CLOSED', false],
    ]);
  });

  test('flush() resolves when the peer has every message, and those are not reported as lost', async () => {
    const { client, peer } = await kit.pair();
    const first = peer.messages().next();
    for (const size of [1, 100 * KiB, ...upTo(20).map(() => 8 * KiB)])
      void client.send(Buffer.alloc(size));
    await Promise.all([client.flush(), first]);
    expect(peer.stats().messagesReceived).toBe(22);
    await client.send('not confirmed');
    peer.destroy();
    expect((await client.closed).lostMessages).toBe(1);
    expect(await codeOf(client.flush())).toBe('ERR_RDMA_CLOSED');
  });
}

function draining(kit, testOnce) {
  test('a client reaches the next server while the old one finishes its calls', async () => {
    const held = heldHandler();
    const { server, port, client } = await kit.pair(held, { reconnect });
    const slow = client.request('slow');
    await held.reached(1);
    const drained = server.close({ timeout: 60_000 });
    await eventually(() => client.state === 'reconnecting');
    await eventually(() => kit.listen({ port, ...echo }).catch(() => false));
    expect(String(await client.request('quick'))).toBe('quick');
    held.calls[0].answer('late');
    await drained;
    expect([String(await slow), client.stats().reconnects, client.lastError]).toEqual([
      'late',
      1,
      undefined,
    ]);
  });

  testOnce('context.closing ends a long poll, whichever side closes', async () => {
    for (const closer of ['server', 'client']) {
      const onRequest = (_, { closing }) => once(closing, 'abort').then(() => 'nothing new');
      const pair = await kit.pair({ onRequest });
      const poll = pair.client.request('');
      await eventually(() => pair.server.stats().running === 1);
      await pair[closer].close({ timeout: 60_000 });
      expect([String(await poll), await pair.client.closed]).toEqual(['nothing new', undefined]);
    }
  });

  testOnce(
    'close() inside a handler does not wait for that handler, and outside one it does',
    async () => {
      const timeout = 600_000;
      for (const [isLate, closesServer] of upTo(4).map((i) => [i & 1, i & 2])) {
        const shutDown = async (target) => void (await target.close({ timeout }));
        async function onRequest(_, { channel }) {
          if (isLate) await sleep(1);
          await shutDown(closesServer ? server : channel);
          return 'bye';
        }
        const { server, client } = await kit.pair({ onRequest });
        expect([String(await client.request('')), await client.closed]).toEqual(['bye', undefined]);
      }
      const held = heldHandler();
      const { server, client } = await kit.pair(held);
      const call = client.request('');
      await held.reached(1);
      const closing = server.close({ timeout }).then(() => 'closed');
      expect(await Promise.race([closing, sleep(50, 'waits')])).toBe('waits');
      held.calls[0].answer();
      await Promise.all([call, closing]);
    },
  );
}

function watching(kit, testOnce) {
  test('stats and metrics count large messages, and a channel tells its own end', async () => {
    const before = rdma.metrics();
    const { server, client, peer } = await kit.pair(echo);
    await client.request(Buffer.alloc(300 * KiB));
    await client.close();
    await eventually(() => server.channels.size === 0);
    expect(server.stats()).toMatchObject({
      ...{ channels: 0, channelsOpened: 1, running: 0, bufferedBytes: 0, requestsReceived: 1 },
      ...{ bytesSent: 300 * KiB, bytesReceived: 300 * KiB },
    });
    for (const key of ['bytesSent', 'bytesReceived']) {
      expect(Math.floor((rdma.metrics()[key] - before[key]) / (300 * KiB))).toBe(2);
    }
    expect([client.localAddress, client.localPort]).toEqual([peer.remoteAddress, peer.remotePort]);
    const devices =
      client.transport === 'tcp' ? [undefined] : rdma.listDevices().map(({ name }) => name);
    expect(devices).toContain(client.device);
  });

  testOnce(
    "a call's start and end are published on both sides, and carry a header and a store",
    async () => {
      const storage = new AsyncLocalStorage();
      const [start, end] = ['start', 'end'].map((name) =>
        diagnostics.channel(`node-rdma:call:${name}`),
      );
      const ended = [];
      const onStart = ({ side, headers }) => side === 'caller' && (headers.trace = 'abc');
      const onEnd = ({ side, method, error }) => ended.push([side, method, error?.message]);
      const onRequest = {
        get: () => storage.getStore(),
        fail: () => Promise.reject(new rdmaChannel.ReplyError('no')),
      };
      const { client } = await kit.pair({ onRequest });
      start.subscribe(onStart);
      start.bindStore(storage, ({ headers }) => headers.trace);
      end.subscribe(onEnd);
      try {
        expect(String(await client.request('', { method: 'get' }))).toBe('abc');
        await failureOf(client.request('', { method: 'fail' }));
        await eventually(() => ended.length === 4);
      } finally {
        start.unsubscribe(onStart);
        start.unbindStore(storage);
        end.unsubscribe(onEnd);
        storage.disable();
      }
      expect(ended).toEqual([
        ['handler', 'get', undefined],
        ['caller', 'get', undefined],
        ['handler', 'fail', 'no'],
        ['caller', 'fail', 'no'],
      ]);
    },
  );
}

function calls(kit, testOnce) {
  for (const part of [gate, methods, draining, watching]) part(kit, testOnce);
}

module.exports = { calls };
