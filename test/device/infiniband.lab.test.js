const support = require('../support');
const { withFault } = require('../support/cable');
const { cli } = require('../support/cli-runner');

const { eventually, failureOf, MESSAGES, onFabric, own, pair, rdma, shell } = support;

onFabric(({ device, host, partitions }) => {
  test('doctor finds a port whose only address is on a child interface', async () => {
    const [parent, child] = partitions.map((hosts) => hosts[1]);
    // These go with the address.
    const routes = shell('ip route show table 258').trim().split('\n');
    shell(`ip address delete ${parent}/28 dev ib1`);
    try {
      const { code, stdout } = await cli(`doctor ${device}`);
      expect([code, stdout]).toEqual([0, expect.stringMatching(RegExp(`ok +address .*${child}`))]);
      expect(stdout).not.toContain('by hand');
    } finally {
      shell(`ip address add ${parent}/28 dev ib1`);
      shell(routes.map((route) => `ip route replace ${route} table 258`).join('\n'));
    }
  });

  test('an unplugged port is reported, fails its connections, and serves again once back', async () => {
    const context = own(rdma.openDevice(device));
    const events = [];
    context.on('event', (event) => events.push(event));
    const { client } = await pair(host, { queuePair: MESSAGES });
    await withFault('unplugged', 2, async () => {
      await eventually(() => expect(events).toEqual([{ type: 'portError', port: 2 }]));
      expect(context.query().ports.map(({ state }) => state)).toEqual(['active', 'down']);
      await failureOf(client.send(Buffer.of(1)));
      expect((await client.closed).message).toMatch(/port 2/i);
    });
    await eventually(() => expect(events.at(-1)).toEqual({ type: 'portActive', port: 2 }));
    await eventually(() => shell('cat /sys/class/net/ib1*/carrier') === '1\n1\n');
    expect((await pair(host)).client.qp.port).toBe(2);
  });
});
