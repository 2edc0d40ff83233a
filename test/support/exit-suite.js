/** What was confirmed to a writer reaches its peer, however the writer's process exits. */
const { once } = require('node:events');
const { channelKit } = require('./channels');
const { startScenario } = require('./processes');
const { historyOf, readAll, streamKit } = require('./streams');
const { failureOf, patternOf, rdmaNet } = require('./toolkit');
const { onlyIf } = require('./only-if');

const upTo = (count) => Array.from({ length: count }, (_, i) => i);

/** Sends the numbers below `count`, and exits in the way that `how` names. */
async function sendAndExit({ rdmaChannel, sleep }, { to, how, count, size }) {
  const { writeSync } = require('node:fs');
  const channel = await rdmaChannel.connectChannel({ ...to, onRequest: () => process.exit() });
  let confirmed = 0;
  process.on('exit', () => writeSync(1, `${confirmed}\n`));
  if (how === 'stalled') {
    void channel.request('stall');
    await sleep(200);
    setTimeout(() => process.exit(), 300);
  }
  for (; confirmed < count; confirmed++) await channel.send(Buffer.alloc(size, confirmed));
  if (how === 'exit') process.exit();
  if (how === 'natural') channel.unref();
  await new Promise(() => {});
}

function channels(host, common, testOnce) {
  const kit = channelKit(host, common);

  async function run(input, { onRequest, onMessage } = {}) {
    const got = [];
    let ended;
    const onChannel = (channel) => {
      ended = failureOf(async () => {
        for await (const data of channel) {
          got.push(data[0]);
          onMessage?.(got.length, channel);
        }
      });
    };
    const server = await kit.listen({ onChannel, onRequest });
    const to = { host, port: server.address().port, ...common };
    const confirmed = await startScenario(sendAndExit, { to, size: 1000, ...input }).result();
    return { confirmed, code: (await ended).code, got };
  }

  const arrived = (count) => ({
    confirmed: count,
    code: 'ERR_RDMA_DISCONNECTED',
    got: upTo(count).map((i) => i % 256),
  });

  test('messages whose send() has resolved survive process.exit()', async () => {
    expect(await run({ how: 'exit', count: 900 })).toEqual(arrived(900));
  });

  testOnce('large messages whose send() has resolved survive a natural exit', async () => {
    expect(await run({ how: 'natural', count: 3, size: 300_000 })).toEqual(arrived(3));
  });

  testOnce('messages survive a process.exit() in a request handler', async () => {
    const onMessage = (count, channel) => count === 20 && channel.request('').catch(() => {});
    const { confirmed, got } = await run({ how: 'handler', count: 1e9 }, { onMessage });
    expect(confirmed).toBeGreaterThanOrEqual(20);
    expect(got.slice(0, confirmed)).toEqual(arrived(confirmed).got);
  });

  // On TCP the peer's program must read them within the exit's bound.
  onlyIf(common.fallback === undefined, () => {
    testOnce(
      'confirmed messages need nothing of a peer whose event loop stands still',
      async () => {
        const onRequest = () =>
          void Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2500);
        const { confirmed, got } = await run({ how: 'stalled', count: 900 }, { onRequest });
        expect([confirmed > 0, confirmed < 900]).toEqual([true, true]);
        expect(got.slice(0, confirmed)).toEqual(arrived(confirmed).got);
      },
    );
  });
}

/** `net` names the module of the process that exits. */
function sockets(host, common, testOnce, net = 'node-rdma/net') {
  const kit = streamKit(net === 'node:net' ? require('node:net') : rdmaNet, host, common);

  async function run(how) {
    const scenario = async (toolkit, { to, how, net }) => {
      const socket = (net === 'node:net' ? require(net) : toolkit.rdmaNet).connect(to);
      await require('node:events').once(socket, 'data');
      const bytes = toolkit.patternOf(60_000);
      if (how === 'idle') return void socket.unref();
      for (let at = 0; at < bytes.length - 100; at += 100)
        socket.write(bytes.subarray(at, at + 100));
      await new Promise(() =>
        socket.write(bytes.subarray(-100), () => {
          if (how === 'exit') process.exit();
          throw new Error('A crash.');
        }),
      );
    };
    const { server, port } = await kit.serve();
    const child = startScenario(scenario, { to: { host, port, ...common }, how, net });
    const [socket] = await once(server, 'connection');
    const [history, bytes] = [historyOf(socket), readAll(socket)];
    socket.write('go');
    const { code } = await child.exited;
    return [code, (await bytes).equals(patternOf(how === 'idle' ? 0 : 60_000)), await history];
  }

  const ENDED = ['end', 'close false'];

  test('writes that have called back survive process.exit(), and an end follows', async () => {
    expect(await run('exit')).toEqual([0, true, ENDED]);
  });

  testOnce('writes that have called back survive an uncaught exception', async () => {
    expect(await run('throw')).toEqual([1, true, ENDED]);
  });

  test('an idle socket ends with an end when its process exits', async () => {
    expect(await run('idle')).toEqual([0, true, ENDED]);
  });
}

function bound(host, common, testOnce) {
  testOnce('a peer that never confirms holds up the exit for a second at most', async () => {
    const scenario = async ({ rdmaChannel }, to) => {
      const server = await rdmaChannel.listenChannels({ ...to, port: 0 });
      const { port } = server.address();
      const clients = [1, 2, 3].map(() => rdmaChannel.connectChannel({ ...to, port }));
      for (const client of await Promise.all(clients)) await client.send('unread');
      // The clock moves a tenth of a second each time that the exit looks at it.
      let now = 0;
      const realm = Object.values(require.cache).find(({ id }) => id.endsWith('core/realm.js'));
      realm.exports.now = () => (now += 100);
      process.on('exit', () => require('node:fs').writeSync(1, `${now}\n`));
      process.exit();
    };
    expect(await startScenario(scenario, { host, ...common }).result()).toBe(1100);
  });
}

module.exports = { bound, channels, sockets };
