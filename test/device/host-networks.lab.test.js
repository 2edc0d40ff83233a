// VLANs, bonds, macvlans and an uncabled NIC. The devices are used only in child processes, since
// librdmacm would hold up their removal.
const { batch } = require('../../dist/lib/lab/shell');
const {
  eventually,
  inChild,
  labHasSiw,
  rdma,
  shell,
  start,
  takeBaseline,
  withoutFabric,
} = require('../support');
const { CLI } = require('../support/cli-runner');

const NAMES = {
  rxe10: 'trunk0',
  siw10: 'trunk1',
  rxe11: 'member0',
  rxe12: 'member1',
  rxe13: 'uncabled',
};
const DEVICES = Object.entries(NAMES).filter(([name]) => name.startsWith('rxe') || labHasSiw);
const BOND = '198.18.9.1';
const POD = '198.18.3.2';

const vlan = (link, id) => [
  `link add link ${link} name ${link}.${id} up type vlan id ${id}`,
  `address add 198.18.${id}.1/24 dev ${link}.${id}`,
];

withoutFabric(() => {
  beforeAll(async () => {
    const links = [
      ...Object.values(NAMES).map((link) => `link add ${link} type dummy`),
      ...['trunk0', 'trunk1'].map((link) => `link set ${link} up`),
      ...[vlan('trunk0', 1), vlan('trunk0', 2), vlan('trunk1', 5)].flat(),
      // As with IPoIB, the bond takes its active member's hardware address.
      'link add bond9 type bond mode active-backup fail_over_mac active',
      ...['member0', 'member1'].map((link) => `link set ${link} master bond9`),
      `address add ${BOND}/24 dev bond9`,
      'link set bond9 up',
    ];
    const devices = DEVICES.map(
      ([name, link]) => `link add ${name} type ${name.slice(0, 3)} netdev ${link}`,
    );
    shell(`${batch('ip', links)}\n${batch('rdma', devices)}`);
    await eventually(() => JSON.stringify(rdma.listDevices()).includes(`::ffff:${BOND}`));
    takeBaseline();
  });

  afterAll(() => {
    const devices = DEVICES.map(([name]) => `link delete ${name}`);
    const links = ['bond9', ...Object.values(NAMES)].map((link) => `link delete ${link}`);
    shell(`${batch('rdma', devices)}\n${batch('ip', links)}`);
    takeBaseline();
  });

  test('doctor finds addresses on VLANs and bonds, and passes an uncabled or idle device', async () => {
    const { stdout } = await start([process.execPath, CLI, 'doctor', '--json']).exited;
    const { working, findings } = JSON.parse(stdout);
    const finding = (name, wanted) => {
      const found = findings.find(({ device, check }) => device === name && check === wanted);
      return `${found.status}: ${found.message}`;
    };
    expect(findings.filter(({ device, status }) => device in NAMES && status === 'fail')).toEqual(
      [],
    );
    expect(finding('rxe10', 'address')).toMatch(
      /^ok: 198.18.1.1 and 198.18.2.1 on trunk0.1 and trunk0.2$/,
    );
    expect(finding('rxe11', 'address')).toMatch(/^ok: 198.18.9.1 on bond9$/);
    expect(finding('rxe12', 'address')).toMatch(/^skip: member1 stands by in bond9/);
    expect(finding('rxe13', 'port')).toMatch(/^warn: Port 1 is down/);
    const expected = DEVICES.map(([name]) => name).filter(
      (name) => !['rxe12', 'rxe13'].includes(name),
    );
    expect(working.filter((name) => name in NAMES).sort()).toEqual(expected.sort());
  });

  test("a path starts from the VLAN that has the peer's subnet", async () => {
    const sources = await inChild(async ({ rdma }) => {
      const context = rdma.openDevice('rxe10');
      const pd = context.createProtectionDomain();
      const sources = [];
      for (const gid of ['198.18.1.1', '198.18.2.1']) {
        const queuePair = { type: 'ud', messages: { size: 8, count: 1 } };
        const [near, far] = [
          await pd.createQueuePair(queuePair),
          await pd.createQueuePair(queuePair),
        ];
        await near.send(Buffer.of(1), { to: { gid, qpNumber: far.number } });
        sources.push((await far.messages().next()).value.sender.gid);
      }
      await context.close();
      return sources;
    });
    expect(sources).toEqual(['::ffff:198.18.1.1', '::ffff:198.18.2.1']);
  });

  test("in a macvlan's namespace, the host's GIDs are neither chosen nor named after its interfaces", async () => {
    // The namesake has the index that the host's first VLAN has in the host.
    const setUp = `ip netns add pod; trap 'ip netns delete pod' EXIT
    ip link add link trunk0 name net1 netns pod index 900 type macvlan
    ip -n pod link add other index $(cat /sys/class/net/trunk0.1/ifindex) type dummy
    ip -n pod address add ${POD}/24 dev net1; ip -n pod link set net1 up; ip -n pod link set lo up
    ip netns exec pod "$@"`;
    const seen = await inChild(
      async ({ eventually, rdma }, address) => {
        const context = rdma.openDevice('rxe10');
        await eventually(() => JSON.stringify(context.queryPort()).includes(address));
        const { gids } = context.queryPort();
        const { endpoint } = await context.createProtectionDomain().createQueuePair();
        await context.close();
        return { chosen: endpoint.gid, gids: gids.filter(({ gid }) => gid.startsWith('::ffff:')) };
      },
      POD,
      { prefix: ['sh', '-ec', setUp, 'sh'] },
    );
    expect(seen.chosen).toBe(`::ffff:${POD}`);
    expect(
      Object.fromEntries(seen.gids.map((entry) => [entry.gid, entry.interface])),
    ).toStrictEqual({
      '::ffff:198.18.1.1': undefined,
      '::ffff:198.18.2.1': undefined,
      [`::ffff:${POD}`]: 'net1',
    });
  });

  test('listeners follow a bond that fails over and back, and a datagram endpoint says that it cannot', async () => {
    const outcome = await inChild(async (toolkit, host) => {
      const { echoServer, eventually, rdma, roundTrip, shell } = toolkit;
      const servers = [
        await echoServer(host),
        await echoServer(host, { port: 7590, shared: true }),
      ];
      // The second member of the shared port stands for another thread.
      servers.push(await echoServer(host, { port: 7590, shared: true }));
      const endpoint = await rdma.createDatagramEndpoint({ host });
      const devices = [];
      for (const [member, device] of [
        ['member1', 'rxe12'],
        ['member0', 'rxe11'],
      ]) {
        shell(`echo ${member} > /sys/class/net/bond9/bonding/active_slave`);
        const listening = () => shell(`rdma res show cm_id link ${device}`);
        await eventually(() =>
          servers.every(({ port }) => RegExp(`LISTEN.*:${port}\\b`).test(listening())),
        );
        for (const { port } of servers) {
          const conn = await rdma.connect({ host, port });
          devices.push(await roundTrip(conn, conn.device));
          await conn.close();
        }
      }
      await Promise.all(servers.map((server) => server.close()));
      const failures = await Promise.all(servers.map(({ listener }) => listener.closed));
      const { code, message } = await endpoint.closed;
      return {
        devices,
        failures: failures.filter(Boolean).map(String),
        endpoint: `${code}: ${message}`,
      };
    }, BOND);
    expect(outcome).toEqual({
      devices: [...Array(3).fill('rxe12'), ...Array(3).fill('rxe11')],
      failures: [],
      endpoint: expect.stringMatching(
        /^ERR_RDMA_ADDRESS: A bond has failed over.* port 1 of rxe12/,
      ),
    });
  });
});
