const { onlyIf } = require('../support/only-if');
const {
  eventually,
  own,
  patternOf,
  rdmaChannel,
  shell,
  startScenario,
  targets,
} = require('../support');

const PORTS = [7920, 7921];

/** It echoes, and closes in order when it is called with the method `restart`. */
async function serve({ rdmaChannel, sleep }, { host, port }) {
  const onRequest = {
    echo: (data) => sleep(5, data),
    restart: () => server.close({ timeout: 60_000 }),
  };
  const server = await rdmaChannel.listenChannels({ host, port, onRequest, timeout: 60_000 });
  console.log('listening');
  return (await server.closed)?.message;
}

async function startServer(target) {
  const server = startScenario(serve, target, { asPeer: true });
  await server.printed(/listening/);
  return server;
}

/** Keeps calls in flight on a new balancer. `stop()` gives how many ended in each way. */
async function load(where, options, idempotent) {
  const balancer = own(
    rdmaChannel.createBalancer({ targets: where, reconnect: { maxDelay: 500 }, ...options }),
  );
  const outcomes = {};
  let isOver = false;
  const lanes = [100, 100, 100, 5000, 40_000, 300_000].map(async (size) => {
    for (const data = patternOf(size); !isOver;) {
      const outcome = await balancer.request(data, { method: 'echo', idempotent }).then(
        (reply) => (reply.equals(data) ? 'intact' : 'corrupt'),
        ({ message }) => message,
      );
      outcomes[outcome] = (outcomes[outcome] ?? 0) + 1;
    }
  });
  const targetAt = (index) => balancer.stats().targets[index];
  async function untilUsed(index) {
    const { calls } = targetAt(index);
    await eventually(() => targetAt(index).calls > calls + 50, 120_000);
  }
  for (const index of where.keys()) await untilUsed(index);
  const stop = async () => ((isOver = true), await Promise.all(lanes), Object.keys(outcomes));
  return { balancer, targetAt, untilUsed, stop };
}

test.each(targets.map(({ device, peerHost }) => [device, peerHost]))(
  'on %s, a rolling restart under load fails no call',
  async (_, host) => {
    const where = PORTS.map((port) => ({ host, port }));
    const servers = await Promise.all(where.map(startServer));
    const { untilUsed, stop } = await load(where, { timeout: 60_000 }, false);
    for (const index of [0, 1, 0, 1]) {
      const admin = await rdmaChannel.connectChannel({ ...where[index], timeout: 60_000 });
      await admin.request('', { method: 'restart' });
      expect([await admin.closed, await servers[index].result()]).toEqual([undefined, null]);
      servers[index] = await startServer(where[index]);
      await untilUsed(index);
    }
    expect(await stop()).toEqual(['intact']);
  },
  900_000,
);

// Linux 6.1 has only one of the two links.
onlyIf(targets.length === 2, () => {
  test('cutting one of two links fails no idempotent call, and the link is taken back', async () => {
    await startServer({ port: PORTS[0] });
    const where = targets.map(({ host, peerHost }) => ({
      host: peerHost,
      port: PORTS[0],
      sourceAddress: host,
    }));
    const { balancer, targetAt, untilUsed, stop } = await load(where, { keepAlive: 1000 }, true);
    shell('tc qdisc add dev roce0 root netem loss 100%');
    try {
      await eventually(() => targetAt(0).state === 'resting', 120_000);
      await untilUsed(1);
    } finally {
      shell('tc qdisc del dev roce0 root');
    }
    await untilUsed(0);
    expect([await stop(), balancer.stats().repeats > 0]).toEqual([['intact'], true]);
  }, 900_000);
});
