const { constants } = require('node:os');
const {
  anyDevice,
  failureOf,
  inChild,
  own,
  rdma,
  shell,
  sized,
  withoutFabric,
} = require('../support');

const { errno } = constants;

/** Makes a cgroup with these settings, and runs `use` with the options of a child that is in it. */
async function inCgroup(settings, use) {
  const group = '/sys/fs/cgroup/diagnoses';
  shell(`echo +rdma +pids > /sys/fs/cgroup/cgroup.subtree_control; mkdir ${group}`);
  try {
    for (const [file, value] of Object.entries(settings)) shell(`echo ${value} > ${group}/${file}`);
    const prefix = ['sh', '-ec', `echo $$ > ${group}/cgroup.procs; exec "$@"`, 'sh'];
    return await use({ prefix }, group);
  } finally {
    shell(`rmdir ${group}`);
  }
}

/** What the first call with this argument fails with. */
async function firstFailure({ failureOf, rdma }, [entry, argument]) {
  const { code, message } = await failureOf(() => rdma[entry](argument));
  return { code, message };
}

anyDevice(({ device, host }) => {
  test.each([
    ['openDevice', 'hca_handle', 'contexts', device],
    ...sized([], [['resolve', 'hca_handle', 'contexts', { host, port: 1 }]]),
    ['resolve', 'hca_object', 'objects', { host, port: 1 }],
  ])('%s gives the numbers and file of an exhausted %s', async (entry, key, noun, argument) => {
    const { message } = await inCgroup({ 'rdma.max': `${device} ${key}=0` }, (options) =>
      inChild(firstFailure, [entry, argument], options),
    );
    expect(message).toContain(`0 of 0 ${noun} on ${device} (/sys/fs/cgroup/diagnoses/rdma.max)`);
  });

  test('a thread that cannot start is not blamed on the device or the rdma cgroup', async () => {
    const result = await inCgroup({ 'rdma.max': `${device} hca_object=1000` }, (options, group) =>
      inChild(
        async ({ failureOf, rdma }, { group, host }) => {
          const limit = (max) => require('node:fs').writeFileSync(`${group}/pids.max`, max);
          limit('0');
          const { code, syscall, message } = await failureOf(rdma.resolve({ host, port: 1 }));
          limit('max');
          await (await rdma.resolve({ host, port: 1 })).close();
          return { code, syscall, message };
        },
        { group, host },
        options,
      ),
    );
    expect(result).toEqual({
      code: 'ERR_RDMA_SYSTEM',
      syscall: 'pthread_create',
      message: expect.stringMatching(/cannot start a thread/),
    });
  });

  test('CAP_IPC_LOCK in a user namespace lifts no limit, and the budget knows it', async () => {
    const result = await inChild(
      async ({ failureOf, rdma }, device) => {
        const { limit } = rdma.budget.usage().pinnedBytes;
        rdma.budget.set({ pinnedBytes: Infinity }); // Now it is the kernel that refuses.
        const pd = rdma.openDevice(device).createProtectionDomain();
        const { code, syscall } = await failureOf(() => pd.allocate(1 << 20));
        return { limit, code, syscall };
      },
      device,
      { prefix: ['prlimit', '--memlock=65536', 'unshare', '--map-root-user'] },
    );
    expect(result).toEqual({ limit: 65536, code: 'ERR_RDMA_MEMLOCK', syscall: 'ibv_reg_mr' });
  });

  withoutFabric(() =>
    test('a server whose device is removed stops listening, by TCP too, and can listen again', async () => {
      const result = await inChild(
        async ({ rdmaNet, shell, toolEnvironment, untilResolvable }, driver) => {
          const { once } = require('node:events');
          const exec = require('node:util').promisify(require('node:child_process').exec);
          const [name, host] = [`${driver}7`, '203.0.113.130'];
          shell(
            `ip link add brief type dummy; ip addr add ${host}/32 dev brief; ip link set brief up`,
          );
          shell(`rdma link add ${name} type ${driver} netdev brief`);
          await untilResolvable(host);
          const server = rdmaNet.createServer({ fallback: 'tcp' });
          await once(server.listen(0, host), 'listening');
          const { port } = server.address();
          const failed = once(server, 'error');
          await exec(`rdma link delete ${name}`, { env: toolEnvironment });
          const [{ code }] = await failed;
          const state = { code, listening: server.listening, address: server.address() };
          await once(server.listen(port, host), 'listening');
          await once(server.close(), 'close');
          shell('ip link delete brief');
          return state;
        },
        device.slice(0, 3),
      );
      expect(result).toEqual({ code: 'ENETDOWN', listening: false, address: null });
    }),
  );
});

test('memlock is blamed only where it binds the process and would be passed', async () => {
  const blamed = await inChild(
    async (_, paths) => {
      const [{ diagnoseMemlock }, { failedCall }] = paths.map(require);
      const { ENOMEM } = require('node:os').constants.errno;
      const blames = (bytes) => Boolean(diagnoseMemlock(failedCall('ibv_reg_mr', ENOMEM), bytes));
      const exempt = blames(1 << 20);
      process.setuid(1000);
      return { exempt, below: blames(4096), above: blames(1 << 20) };
    },
    ['memlock', 'errors'].map((name) => require.resolve(`../../dist/lib/core/${name}`)),
    { prefix: ['prlimit', '--memlock=65536'] },
  );
  expect(blamed).toEqual({ exempt: false, below: false, above: true });
});

test('an address that is still tentative is not taken for a port in use', async () => {
  const host = '2001:db8:9::1';
  shell(`ip link add early type veth peer name early-peer
    echo 1000 > /proc/sys/net/ipv6/conf/early/dad_transmits
    ip link set early up; ip link set early-peer up; ip addr add ${host}/64 dev early`);
  try {
    const errors = [
      await failureOf(rdma.listen({ host, port: 7471 })),
      await failureOf(rdma.resolve({ host: '2001:db8:1::1', port: 1, sourceAddress: host })),
    ];
    expect(errors.map(({ code }) => code)).toEqual(['ERR_RDMA_ADDRESS', 'ERR_RDMA_NO_ROUTE']);
    for (const { message } of errors) expect(message).toMatch(/duplicate address detection/);
  } finally {
    shell('ip link delete early');
  }
});

test('an address that comes and goes is judged as it is at each call', async () => {
  const host = '192.0.2.99';
  const refusal = async () => (await failureOf(rdma.listen({ host, port: 0 }))).code;
  expect(await refusal()).toBe('ERR_RDMA_ADDRESS');
  shell(`ip addr add ${host}/24 dev roce0`);
  try {
    await own(await rdma.listen({ host, port: 0 })).close();
  } finally {
    shell(`ip addr delete ${host}/24 dev roce0`);
  }
  expect(await refusal()).toBe('ERR_RDMA_ADDRESS');
});

test('a failure to resolve says which part is missing', async () => {
  shell(`ip link add plain type dummy; ip addr add 203.0.113.65/30 dev plain; ip link set plain up
    ip route add throw 203.0.113.72/32`);
  try {
    const attempt = (host, sourceAddress) =>
      failureOf(rdma.resolve({ host, port: 1, sourceAddress }));
    const errors = [
      await attempt('203.0.113.66'),
      await attempt('203.0.113.72'),
      await attempt('192.0.2.1', '203.0.113.201'),
    ];
    const because = (message) => ({
      code: 'ERR_RDMA_NO_ROUTE',
      message: expect.stringMatching(message),
    });
    expect(errors).toMatchObject([
      { ...because(/no usable RDMA device is on the route/), errno: errno.ENODEV },
      { ...because(/has no route there/), errno: errno.ENETUNREACH },
      because(/no interface that is up has the source address/),
    ]);
  } finally {
    shell('ip link delete plain; ip route delete throw 203.0.113.72/32');
  }
});

test('a device that is renamed goes on working, and is not said to lack a provider', async () => {
  const result = await inChild(async ({ failureOf, rdma, shell }) => {
    const names = rdma.listDevices().map(({ name }) => name);
    for (const name of names) shell(`rdma dev set ${name} name new_${name}`);
    try {
      await (await rdma.listen({ host: '192.0.2.1', port: 0 })).close();
      const { reason, message } = await failureOf(() => rdma.openDevice('new_rxe0'));
      return { reason, message };
    } finally {
      for (const name of names) shell(`rdma dev set new_${name} name ${name}`);
    }
  });
  expect(result).toEqual({ reason: 'unknown-name', message: expect.stringMatching(/renamed/) });
});
