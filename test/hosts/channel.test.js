const { eventually, own, patternOf, rdma, rdmaChannel, seededRandom } = require('../support');
const { eachDevice, shell, startPeer, startScenario } = require('../support');

const PORT = 7910;
const CALLS = 400;
const [SMALLEST, LARGEST] = [100, 16 << 20];
const LINKS = { rxe0: 'roce0', siw0: 'iwarp0' };

/** It echoes. An empty request gets the bytes that it has pinned. */
async function serve({ rdma, rdmaChannel }, { host, port }) {
  const pinned = () => String(rdma.budget.usage().pinnedBytes.used);
  const onRequest = (data) => (data.length > 0 ? data : pinned());
  await rdmaChannel.listenChannels({ host, port, onRequest, timeout: 60_000, ackTimeout: 14 });
  console.log('listening');
  await new Promise(() => {});
}

async function onBothHosts(script) {
  shell(script);
  expect((await startPeer(['sh', '-ec', script]).exited).code).toBe(0);
}

eachDevice(({ device, peerHost }) => {
  async function startServer() {
    const server = startScenario(serve, { host: peerHost, port: PORT }, { asPeer: true });
    await server.printed(/listening/);
    return server;
  }

  test('with 2% loss, aborts and a server that is killed, every reply is intact', async () => {
    const pinned = () => rdma.budget.usage().pinnedBytes.used;
    const before = pinned();
    const server = await startServer();
    const channel = own(
      await rdmaChannel.connectChannel({
        host: peerHost,
        port: PORT,
        reconnect: true,
        ackTimeout: 14,
      }),
    );
    const idle = [pinned(), String(await channel.request(''))];
    const random = seededRandom(20_261_229);
    const source = patternOf(LARGEST + CALLS);
    const outcomes = {};

    /** Sizes are spread over the orders of magnitude, with fewer of the large. */
    async function call(index) {
      const share = index === 0 ? 1 : random() ** 4;
      const size = Math.round(SMALLEST * (LARGEST / SMALLEST) ** share);
      const data = source.subarray(index, index + size);
      const timeout = index > 0 && random() < 0.25 ? (random() * size) / 50 : undefined;
      for (;;) {
        const outcome = await channel.request(data, { timeout }).then(
          (reply) => (reply.equals(data) ? 'intact' : 'corrupt'),
          ({ code }) => code,
        );
        outcomes[outcome] = (outcomes[outcome] ?? 0) + 1;
        if (outcome !== 'ERR_RDMA_DISCONNECTED') return;
      }
    }

    await onBothHosts(`tc qdisc add dev ${LINKS[device]} root netem loss 2%`);
    try {
      const calls = Promise.all(Array.from({ length: CALLS }, (_, index) => call(index)));
      await eventually(() => outcomes.intact >= CALLS / 4, 600_000);
      server.child.kill('SIGKILL');
      await server.exited;
      await startServer();
      await calls;
      expect(shell(`tc -s qdisc show dev ${LINKS[device]}`)).toMatch(/dropped [1-9]/);
    } finally {
      await onBothHosts(`tc qdisc del dev ${LINKS[device]} root`);
    }
    expect(channel.stats().reconnects).toBe(1);
    expect(Object.keys(outcomes).sort()).toEqual([
      'ERR_RDMA_DISCONNECTED',
      'ERR_RDMA_TIMEOUT',
      'intact',
    ]);
    expect(outcomes.intact + outcomes.ERR_RDMA_TIMEOUT).toBe(CALLS);
    await eventually(async () =>
      expect([pinned(), String(await channel.request(''))]).toEqual(idle),
    );
    await channel.close();
    expect(pinned()).toBe(before);
  }, 1_800_000);
});
