const { anyDevice, inChild, withoutFabric } = require('../support');

function removal({ device }) {
  test('a device deleted under load settles everything, and serves again once back', async () => {
    const result = await inChild(
      async (toolkit, driver) => {
        const { connectedPair, echoServer, failureOf, rdma, roundTrip, shell } = toolkit;
        const exec = require('node:util').promisify(require('node:child_process').exec);
        const [name, host] = [`${driver}9`, '203.0.113.129'];
        const add = async () => {
          shell(`rdma link add ${name} type ${driver} netdev spare`);
          await toolkit.untilResolvable(host);
        };
        // It ends only when every context on the device is closed, librdmacm's included.
        const remove = () => exec(`rdma link delete ${name}`, { env: toolkit.toolEnvironment });
        shell(
          `ip link add spare type dummy; ip addr add ${host}/32 dev spare; ip link set spare up`,
        );
        await add();

        const echo = await echoServer(host);
        const setup = async (conn) => (await conn.connect(), conn);
        const persistent = rdma.reconnect({
          host,
          port: echo.port,
          minDelay: 300,
          maxDelay: 300,
          setup,
        });
        await persistent.get();
        const context = rdma.openDevice(name);
        const { client, server } = await connectedPair(host);
        const { remote } = server.pd.allocate(1 << 16, { remoteRead: true });
        const local = client.pd.allocate(1 << 16);
        const load = Array.from({ length: 16 }, () =>
          failureOf(async () => {
            for (;;) await client.read(local, remote);
          }),
        );
        await remove();
        await Promise.all([...load, client.closed, server.closed]);
        const codes = [(await echo.listener.closed).code, (await context.closed).code];
        const usage = Object.values(rdma.budget.usage()).map(({ used }) => used);

        await add();
        const again = await echoServer(host, { port: echo.port });
        const reply = await roundTrip(await persistent.get(), 'back');
        await persistent.close();
        await remove();
        await again.close();
        shell('ip link delete spare');
        return { codes, usage, reply };
      },
      device.slice(0, 3),
    );
    expect(result).toEqual({
      codes: Array(2).fill('ERR_RDMA_DEVICE_REMOVED'),
      usage: [0, 0, 0],
      reply: 'back',
    });
  });
}

withoutFabric(() => anyDevice(removal));

test('a port that goes down and up is reported as typed events', async () => {
  const events = await inChild(async ({ eventually, rdma, shell }) => {
    shell('ip link add flappy type dummy; ip link set flappy up');
    shell('rdma link add rxe8 type rxe netdev flappy');
    const context = rdma.openDevice('rxe8');
    const events = [];
    context.on('event', (event) => event.type.startsWith('port') && events.push(event));
    shell('ip link set flappy down; ip link set flappy up');
    await eventually(() => events.at(-1)?.type === 'portActive');
    await context.close();
    shell('rdma link delete rxe8; ip link delete flappy');
    return events;
  });
  expect(events).toContainEqual({ type: 'portError', port: 1 });
});
