const { anyDevice, inChild, shell, testInFull } = require('../support');

/** What each entry point says, as another user if `uid` is given. */
async function diagnoses({ failureOf, rdma }, uid) {
  const devices = rdma.listDevices().length;
  if (uid) process.setuid(uid);
  const calls = [
    () => rdma.openDevice(),
    () => rdma.listen({ port: 0 }),
    () => rdma.connect({ host: '192.0.2.1', port: 7471 }),
  ];
  const outcomes = [];
  for (const call of calls) {
    const error = await failureOf(async () => (await call()).close()).catch(() => undefined);
    outcomes.push(error ? `${error.code} ${error.reason} ${error.hint.length > 0}` : 'works');
  }
  return { devices: Math.min(devices, 1), outcomes };
}

const inNamespace = (flags, script) => ({
  prefix: ['unshare', ...flags, 'sh', '-ec', `${script}; exec "$@"`, 'sh'],
});
const hide = (folder) => inNamespace(['-m'], `mount -t tmpfs none ${folder}`);
const refused = (reason) => `ERR_RDMA_NO_DEVICE ${reason} true`;
const all = (reason, devices = 0) => ({ devices, outcomes: Array(3).fill(refused(reason)) });

async function whileChanged(change, undo, run) {
  shell(change);
  try {
    return await run();
  } finally {
    shell(undo);
  }
}

test('no library', async () => {
  const library = shell('ls /usr/lib/*/librdmacm.so.1').trim();
  const away = `${library}.away`;
  const result = await whileChanged(`mv ${library} ${away}`, `mv ${away} ${library}`, () =>
    inChild(diagnoses),
  );
  expect(result).toEqual(all('no-library'));
});

test('no provider', async () => {
  expect(await inChild(diagnoses, 0, hide('/etc/libibverbs.d'))).toEqual(all('no-provider'));
});

test('no device', async () => {
  // The kernel refuses until it has torn down the child's namespace.
  const share = "timeout 20 sh -c 'until rdma system set netns shared; do sleep 0.1; done'";
  const result = await whileChanged('rdma system set netns exclusive', share, () =>
    inChild(diagnoses, 0, inNamespace(['-mn'], 'mount -t sysfs none /sys')),
  );
  expect(result).toEqual(all('no-device'));
});

test('no device nodes', async () => {
  expect(await inChild(diagnoses, 0, hide('/dev/infiniband'))).toEqual(all('no-device-node'));
});

test.each([
  ['uverbs*', all('no-permission', 1)],
  ['rdma_cm', { devices: 1, outcomes: ['works', ...Array(2).fill(refused('no-permission'))] }],
])('no permission on %s', async (node, expected) => {
  const chmod = (mode) => `chmod ${mode} /dev/infiniband/${node}`;
  expect(await whileChanged(chmod(600), chmod(666), () => inChild(diagnoses, 1000))).toEqual(
    expected,
  );
});

anyDevice(({ device, host }) => {
  const withMemlock = (bytes) => ({ prefix: ['prlimit', `--memlock=${bytes}`] });

  test('the memlock error gives the bytes asked and pinned, the limit and the remedies', async () => {
    const errors = await inChild(
      async ({ failureOf, rdma }, device) => {
        rdma.listDevices();
        process.setuid(1000);
        const pd = rdma.openDevice(device).createProtectionDomain();
        const kept = pd.allocate(16384);
        const errors = [await failureOf(() => pd.allocate(1 << 20))];
        rdma.budget.set({ pinnedBytes: Infinity }); // Now it is the kernel that refuses.
        errors.push(await failureOf(pd.allocateAsync(1 << 20)));
        errors.push(
          await failureOf(pd.register(kept.slice(0, 1)).then(() => pd.allocate(1 << 20))),
        );
        return errors.map(({ code, message, syscall }) => ({ code, message, syscall }));
      },
      device,
      withMemlock(65536),
    );
    expect(errors.map(({ syscall }) => syscall)).toEqual([undefined, 'ibv_reg_mr', 'ibv_reg_mr']);
    errors.forEach(({ code, message }, i) => {
      expect(code).toBe('ERR_RDMA_MEMLOCK');
      expect(message).toMatch(
        RegExp(`1048576 bytes.* ${i < 2 ? 16384 : 20480} bytes.* 65536 bytes`),
      );
      expect(message).toMatch(/ulimit -l.*LimitMEMLOCK.*--ulimit memlock/);
    });
  });

  testInFull('50 default connections fit in 8 MiB of memlock', async () => {
    const served = await inChild(
      async ({ echoServer, rdma, roundTrip }, host) => {
        rdma.listDevices();
        process.setuid(1000);
        const { port, connections, close } = await echoServer(host);
        for (let i = 0; i < 50; i++) await roundTrip(await rdma.connect({ host, port }), 'hello');
        const served = connections.size;
        await close();
        return served;
      },
      host,
      withMemlock(8 << 20),
    );
    expect(served).toBe(50);
  });
});
