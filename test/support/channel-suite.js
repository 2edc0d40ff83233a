/** What a channel does on every transport. `testOnce` is for what no driver affects. */
const { AsyncLocalStorage } = require('node:async_hooks');
const { getEventListeners, once } = require('node:events');
const { calls } = require('./channel-calls');
const { flow } = require('./channel-flow');
const { streams } = require('./channel-streams');
const { balancing } = require('./channel-balancer');
const { lifecycle } = require('./channel-lifecycle');
const { losses, privacy } = require('./channel-safety');
const { codeOf, echo, heldHandler, upTo, whenStill } = require('./channels');
const { eventually, failureOf, patternOf, sized } = require('./toolkit');

const [KiB, MiB] = [1 << 10, 1 << 20];

function moving(kit, transport, testOnce) {
  test('requests, replies and messages of every size arrive whole', async () => {
    const { client, peer } = await kit.pair(echo);
    const sizes = [0, 1, 4080, 4081, 16 * KiB, 16 * KiB + 1, 256 * KiB, 256 * KiB + 1, MiB + 7];
    const sent = sizes.map((size) => patternOf(size, size));
    const replies = await Promise.all(sent.map((data) => client.request(data)));
    const sending = Promise.all(sent.map((data) => client.send(data))).then(() => client.close());
    const messages = [];
    for await (const data of peer) messages.push(data);
    await sending;
    for (const got of [replies, messages]) {
      expect(got.map((data, i) => data.equals(sent[i]))).toEqual(sizes.map(() => true));
      expect(got.map((data) => data.buffer.byteLength)).toEqual(sizes);
    }
    const bytes = sizes.reduce((sum, size) => sum + size);
    expect([client.transport, await client.closed, await peer.closed]).toEqual([
      transport,
      undefined,
      undefined,
    ]);
    expect(client.stats()).toMatchObject({
      requestsSent: 9,
      messagesSent: 9,
      bytesSent: 2 * bytes,
      pending: 0,
    });
    expect(peer.stats()).toMatchObject({
      requestsReceived: 9,
      messagesReceived: 9,
      bytesSent: bytes,
    });
  });

  test('calls go both ways, thousands at once, and each gets its own reply', async () => {
    const count = sized(1000, 5000);
    const held = heldHandler();
    const onRequest = async (data, { channel }) => `${await channel.request(data)}!`;
    const { client } = await kit.pair({ onRequest }, held);
    const replies = Promise.all(upTo(count).map((i) => client.request(String(i))));
    await held.reached(count);
    for (const { data, answer } of held.calls.reverse()) answer(`<${data}>`);
    expect((await replies).join()).toBe(
      upTo(count)
        .map((i) => `<${i}>!`)
        .join(),
    );
  });

  testOnce('a large transfer holds up neither a small call nor a medium one', async () => {
    const { client } = await kit.pair({ onRequest: (data) => String(data.length) });
    const order = [];
    const sizes = [12 * MiB, 10, 100 * KiB];
    await Promise.all(
      sizes.map((size) =>
        client.request(Buffer.alloc(size)).then((reply) => order.push(Number(reply))),
      ),
    );
    expect(order).toEqual([10, 100 * KiB, 12 * MiB]);
  });

  testOnce('a long transfer, whose pieces are larger, arrives whole', async () => {
    const { client, peer } = await kit.pair();
    const data = patternOf(9 * MiB + 1);
    const [{ value }] = await Promise.all([peer.messages().next(), client.send(data)]);
    expect(value.equals(data)).toBe(true);
  });

  testOnce(
    'strings, views and no result will do, and a small message is copied at the call',
    async () => {
      const { client, peer } = await kit.pair({
        onRequest: (data) => (data.length > 0 ? data : undefined),
      });
      const view = new DataView(Uint8Array.of(1, 2, 3).buffer, 1);
      const replies = ['é', Uint16Array.of(0x0201), view, ''].map((data) => client.request(data));
      expect((await Promise.all(replies)).map((reply) => reply.toString('hex'))).toEqual([
        'c3a9',
        '0102',
        '0203',
        '',
      ]);
      const reused = Buffer.alloc(16 * KiB);
      for (const i of upTo(80)) void client.send(reused.fill(i));
      const messages = peer.messages();
      for (const i of upTo(80)) expect((await messages.next()).value[0]).toBe(i);
    },
  );

  testOnce('a reply goes into the memory given, if it fits', async () => {
    const { client } = await kit.pair(echo);
    for (const size of [5, 300 * KiB]) {
      const [data, into] = [patternOf(size), Buffer.alloc(size + 3).subarray(1)];
      const reply = await client.request(data, { into });
      expect([reply.equals(data), reply.buffer === into.buffer, reply.byteOffset]).toEqual([
        true,
        true,
        1,
      ]);
      const error = await failureOf(client.request(data, { into: Buffer.alloc(4) }));
      expect([error.name, error.message]).toEqual([
        'RangeError',
        `The reply has ${size} bytes, and into has 4.`,
      ]);
    }
  });

  testOnce('the lower maxMessageSize holds for both, and refuses that call alone', async () => {
    const onRequest = (data) => Buffer.alloc(Number(data));
    const { server, client, peer } = await kit.pair({ onRequest, maxMessageSize: 100 });
    const reported = once(server, 'handlerError');
    expect([client.maxMessageSize, peer.maxMessageSize]).toEqual([100, 100]);
    for (const call of ['request', 'send']) {
      expect(await codeOf(client[call](Buffer.alloc(101)))).toBe('ERR_OUT_OF_RANGE');
    }
    expect((await failureOf(client.request('101'))).message).toMatch(
      /reply has 101 bytes.* 100 bytes/,
    );
    expect([(await reported)[0].code, (await client.request('100')).length]).toEqual([
      'ERR_OUT_OF_RANGE',
      100,
    ]);
  });

  testOnce('misuse rejects, and names its cause', async () => {
    const { client } = await kit.pair(echo);
    const calls = [
      [client.request(7), /data must be a string, a typed array/],
      [client.send('x', { into: Buffer.alloc(1) }), /no option 'into'/],
      [client.request('x', { into: 'memory' }), /into must be a typed array/],
      [client.request('x', { timeout: -1 }), /timeout must be from 0/],
      [client.request('x', { signal: AbortSignal.abort() }), /aborted/],
      [kit.connect(1, { reconnect: 'always' }), /reconnect must be an object/],
      [kit.listen({ onRequest: 'echo' }), /onRequest must be a function/],
      [kit.listen({ shared: true }), /port other than 0/],
    ].map(async ([call, message]) => expect((await failureOf(call)).message).toMatch(message));
    await Promise.all(calls);
    const data = new Uint8Array(4 * MiB);
    const detached = failureOf(client.request(data));
    structuredClone(data.buffer, { transfer: [data.buffer] });
    expect((await detached).message).toMatch(/detached/);
    expect([String(await client.request('x')), client.stats().pending]).toEqual(['x', 0]);
  });

  testOnce('handlers run in the context of their server, and callers keep their own', async () => {
    const storage = new AsyncLocalStorage();
    const seen = [];
    const onRequest = () => {
      seen.push(storage.getStore());
      storage.enterWith('leaked');
    };
    const onChannel = () => seen.push(storage.getStore());
    const server = await storage.run('server', () => kit.listen({ onRequest, onChannel }));
    const client = await storage.run('client', () => kit.connect(server.address().port));
    const call = (name) =>
      storage.run(name, () => client.request('').then(() => storage.getStore()));
    expect(await Promise.all(['a', 'b', 'c'].map(call))).toEqual(['a', 'b', 'c']);
    expect(seen).toEqual(upTo(4).map(() => 'server'));
    storage.disable();
  });
}

function waiting(kit, testOnce) {
  test('a sender waits for a slow reader, and calls pass meanwhile', async () => {
    const { client, peer } = await kit.pair(echo);
    let sent = 0;
    const sending = upTo(150).map((i) => client.send(Buffer.alloc(8 * KiB, i)).then(() => sent++));
    expect(await whenStill(peer, () => sent)).toBe(120);
    expect(String(await client.request('passes'))).toBe('passes');
    const messages = peer.messages();
    for (const i of upTo(150)) expect((await messages.next()).value[0]).toBe(i);
    await Promise.all(sending);
  });

  testOnce('large messages wait for the reader too, with nothing allocated for them', async () => {
    const { client, peer } = await kit.pair(echo);
    const huge = Buffer.allocUnsafeSlow(33 * MiB);
    const controller = new AbortController();
    const messages = peer.messages();
    await Promise.all([messages.next(), client.send('')]);
    await client.send(Buffer.alloc(20 * KiB));
    const waits = failureOf(client.send(huge, { signal: controller.signal }));
    const last = client.send('last');
    // Neither may be confirmed or delivered while the one before it could still be dropped.
    const impatient = failureOf(client.send('impatient', { timeout: 1 }));
    expect(await whenStill(peer, () => peer.stats().bytesReceived)).toBe(20 * KiB);
    expect([(await impatient).code, client.stats().pending]).toEqual(['ERR_RDMA_TIMEOUT', 2]);
    controller.abort();
    expect([(await waits).name, await last]).toEqual(['AbortError', undefined]);
    const lengths = [await messages.next(), await messages.next()].map(({ value }) => value.length);
    expect(lengths).toEqual([20 * KiB, 4]);
  });

  testOnce('an abort or a timeout ends that call alone, and reaches its handler', async () => {
    const held = heldHandler();
    const { client, peer } = await kit.pair(held);
    const controller = new AbortController();
    const aborted = failureOf(client.request('a', { signal: controller.signal }));
    const other = client.request('b');
    await held.reached(2);
    const [first, second] = held.calls;
    const fired = once(first.context.signal, 'abort');
    controller.abort();
    expect([(await aborted).name, (await fired).length, second.context.signal.aborted]).toEqual([
      'AbortError',
      1,
      false,
    ]);
    expect(await codeOf(client.request('c', { timeout: 1 }))).toBe('ERR_RDMA_TIMEOUT');
    await eventually(() => held.calls.slice(2).every(({ context }) => context.signal.aborted));
    for (const { answer } of held.calls) answer('late');
    expect(String(await other)).toBe('late');
    await first.context.finished;
    expect(getEventListeners(controller.signal, 'abort')).toEqual([]);
    await client.close();
    expect([await client.closed, await peer.closed]).toEqual([undefined, undefined]);
  });

  test('a large call can be aborted at any moment, and its memory is then left alone', async () => {
    const { client, peer } = await kit.pair(echo);
    const data = patternOf(MiB + 1);
    const [abandoned, outcomes] = [[], []];
    // Each call is aborted later than the one before, until one is answered first.
    for (let turns = 0; !outcomes.includes(true); turns = Math.ceil(turns * sized(4, 1.3)) + 1) {
      const [into, controller] = [Buffer.alloc(data.length), new AbortController()];
      const call = client.request(data, { into, signal: controller.signal }).then(
        (reply) => outcomes.push(reply.equals(data)),
        ({ code }) => outcomes.push(code),
      );
      for (let turn = 0; turn < turns && outcomes.length === abandoned.length; turn++) {
        await new Promise(setImmediate);
      }
      controller.abort();
      await call;
      abandoned.push(into.fill(0));
    }
    expect([...new Set(outcomes)]).toEqual(['ABORT_ERR', true]);
    expect((await client.request(data)).equals(data)).toBe(true);
    expect(abandoned.map((into) => into.equals(Buffer.alloc(data.length)))).not.toContain(false);
    await eventually(() => peer.stats().unanswered === 0);
  });
}

function ending(kit, testOnce) {
  test("a server's close finishes the calls in flight both ways, and refuses new ones", async () => {
    const [here, there] = [heldHandler(), heldHandler()];
    const { server, client, peer } = await kit.pair(there, here);
    const replies = Promise.all([client.request('up'), peer.request('down')]);
    await Promise.all([here.reached(1), there.reached(1)]);
    const closing = server.close({ timeout: 60_000 });
    await eventually(() => client.state === 'closing');
    for (const each of [client, peer])
      expect(await codeOf(each.request(''))).toBe('ERR_RDMA_CLOSED');
    there.calls[0].answer(Buffer.alloc(300 * KiB));
    here.calls[0].answer('small');
    expect((await replies).map(({ length }) => length)).toEqual([300 * KiB, 5]);
    await closing;
    expect([await client.closed, await peer.closed, server.channels.size]).toEqual([
      undefined,
      undefined,
      0,
    ]);
  });

  testOnce('the earliest deadline of a close fails what is left, on both sides', async () => {
    const held = heldHandler();
    const { server, client, peer } = await kit.pair(held);
    const reported = once(server, 'channelError');
    const call = failureOf(client.request('never'));
    await held.reached(1);
    await Promise.all([client.close({ timeout: 60_000 }), client.close({ timeout: 10 })]);
    expect([(await call).code, await client.closed]).toEqual(['ERR_RDMA_TIMEOUT', await call]);
    const [failure] = await reported;
    expect([failure.code, await peer.closed]).toEqual(['ERR_RDMA_DISCONNECTED', failure]);
    expect(held.calls[0].context.signal.reason).toBe(failure);
  });

  testOnce(
    'a reader that stops and closes ends an endless sender, and both know what was not taken',
    async () => {
      let stopped;
      const onChannel = async (channel) => {
        for (;;)
          await channel.send(Buffer.alloc(MiB)).catch((error) => Promise.reject((stopped = error)));
      };
      const { client, peer } = await kit.pair({ onChannel });
      await client.messages().next();
      await eventually(() => peer.stats().messagesSent === 33 && peer.stats().pending === 1);
      await client.flush();
      await client.close({ timeout: 60_000 });
      expect([(await client.closed).code, await peer.closed, stopped.code]).toEqual([
        'ERR_RDMA_CLOSED',
        stopped,
        'ERR_RDMA_CLOSED',
      ]);
    },
  );

  test('a peer that is destroyed fails the calls, after the messages that it sent', async () => {
    const held = heldHandler();
    const { client, peer } = await kit.pair(held);
    const calls = [client.request('x'), client.request(Buffer.alloc(2 * MiB))].map(failureOf);
    await Promise.all([peer.send('last words'), held.reached(1)]);
    await eventually(() => client.stats().unread === 1);
    peer.destroy();
    const failure = await client.closed;
    expect([failure.code, ...(await Promise.all(calls))]).toEqual([
      'ERR_RDMA_DISCONNECTED',
      failure,
      failure,
    ]);
    const messages = client.messages();
    expect([String((await messages.next()).value), await failureOf(messages.next())]).toEqual([
      'last words',
      failure,
    ]);
    expect((await failureOf(client.send(''))).cause).toBe(failure);
  });

  testOnce('what onChannel throws ends that channel alone, and is reported', async () => {
    const error = new Error('not you');
    let count = 0;
    const server = await kit.listen({
      ...echo,
      onChannel: () => count++ === 0 && Promise.reject(error),
    });
    const reported = once(server, 'channelError');
    expect(await codeOf(kit.connect(server.address().port))).toBe('ERR_RDMA_REJECTED');
    expect([(await reported)[0], server.stats().refused]).toEqual([error, 1]);
    expect(String(await (await kit.connect(server.address().port)).request('x'))).toBe('x');
  });

  testOnce(
    'a port that is taken, or that nobody serves, has the same code on every transport',
    async () => {
      const server = await kit.listen();
      const { port } = server.address();
      expect(await codeOf(kit.listen({ port }))).toBe('ERR_RDMA_ADDRESS_IN_USE');
      await server.close();
      expect(await failureOf(kit.connect(port))).toMatchObject({
        code: 'ERR_RDMA_REJECTED',
        reason: 'no-listener',
      });
      expect(await codeOf(kit.connect(port, { reconnect: true, timeout: 300 }))).toBe(
        'ERR_RDMA_TIMEOUT',
      );
    },
  );

  testOnce(
    'with reconnect, calls in flight fail, later ones wait, and nothing is replayed',
    async () => {
      const held = heldHandler();
      const reconnect = { minDelay: 10, maxDelay: 100 };
      const { server, port, client, peer } = await kit.pair(held, { reconnect });
      const lost = failureOf(client.request('first'));
      await Promise.all([peer.send('one'), held.reached(1)]);
      await eventually(() => client.stats().unread === 1);
      server.destroy();
      expect([(await lost).code, client.state]).toEqual(['ERR_RDMA_DISCONNECTED', 'reconnecting']);
      const later = client.request('second');
      expect(await codeOf(client.request('impatient', { timeout: 1 }))).toBe('ERR_RDMA_TIMEOUT');
      await server.closed;
      const seen = [];
      const onRequest = (data) => (seen.push(String(data)), data);
      const next = await kit.listen({
        port,
        onRequest,
        onChannel: (channel) => channel.send('two'),
      });
      expect([String(await later), seen, client.stats().reconnects]).toEqual([
        'second',
        ['second'],
        1,
      ]);
      const messages = client.messages();
      expect(
        [await messages.next(), await messages.next()].map(({ value }) => String(value)),
      ).toEqual(['one', 'two']);

      await next.close();
      const waits = failureOf(client.send('never'));
      await client.close();
      expect([(await waits).code, await client.closed]).toEqual(['ERR_RDMA_CLOSED', await waits]);
    },
  );
}

module.exports = function channelSuite(kit, transport, testOnce = test) {
  moving(kit, transport, testOnce);
  waiting(kit, testOnce);
  ending(kit, testOnce);
  lifecycle(kit, testOnce);
  privacy(kit, testOnce);
  losses(kit, testOnce);
  for (const part of [flow, calls, streams, balancing]) part(kit, testOnce);
};
