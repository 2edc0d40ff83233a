const support = require('../support');
const { onlyIf } = require('../support/only-if');
const { eachDeviceWith, failureOf, kernelObjects, own, rdma } = support;

const viaJson = (value) => JSON.parse(JSON.stringify(value));
const BUFFERS = { size: 64, count: 8 };
const nextOf = async (source) => (await source.messages().next()).value;

eachDeviceWith('unreliable', ({ capabilities, device, host, host6, peerPort, transport }) => {
  const domain = () => own(rdma.openDevice(device)).createProtectionDomain();
  const two = (options) =>
    Promise.all(
      [undefined, peerPort].map((port) =>
        domain().createQueuePair({ messages: BUFFERS, port, ...options }),
      ),
    );

  async function joined(options) {
    const [a, b] = await two(options);
    await Promise.all([a.connect(viaJson(b.endpoint)), b.connect(viaJson(a.endpoint))]);
    return [a, b];
  }

  test('RC queue pairs joined by their JSON endpoints send, write and read', async () => {
    const [a, b] = await joined();
    const target = b.pd.allocate(5, { remoteRead: true, remoteWrite: true });
    const copy = a.pd.allocate(5);
    await a.write(Buffer.from('hello'), target.remote);
    await a.read(copy, target.remote);
    await a.send(copy);
    expect(String((await nextOf(b)).data)).toBe('hello');
    expect(a.query()).toMatchObject({ state: 'rts', remoteQpNumber: b.number, retryCount: 6 });
    expect((await failureOf(a.connect(b.endpoint))).code).toBe('ERR_RDMA_INVALID_STATE');
  });

  test('the endpoint has these fields, and a later version is refused', async () => {
    const [a, b] = await two();
    expect(Object.keys(viaJson(a.endpoint))).toEqual([
      'version',
      'type',
      'qpNumber',
      'psn',
      'gid',
      'lid',
      'mtu',
      'responderResources',
    ]);
    await expect(a.connect({ ...b.endpoint, version: 2 })).rejects.toThrow(/version 2/);
    await expect(a.connect({ ...b.endpoint, gid: 'nowhere' })).rejects.toThrow(TypeError);
    await expect(a.connect({ ...b.endpoint, type: 'uc' })).rejects.toThrow(TypeError);
    await a.connect({ ...b.endpoint, mtu: 512, addedLater: true });
    expect(a.query().mtu).toBe(512);
  });

  onlyIf(transport === 'roce' && host6, () => {
    test('the GID is chosen by address', async () => {
      const [v4] = await two();
      const [a, b] = await joined({ sourceAddress: host6 });
      expect([v4.endpoint.gid, a.endpoint.gid]).toEqual([`::ffff:${host}`, host6]);
      await a.send(Buffer.from('six'));
      expect(String((await nextOf(b)).data)).toBe('six');
      expect((await failureOf(v4.connect(a.endpoint))).code).toBe('ERR_RDMA_ADDRESS');
      expect((await failureOf(two({ sourceAddress: '192.0.2.99' }))).code).toBe('ERR_RDMA_ADDRESS');
    });

    test('a datagram over IPv6 gives its sender too', async () => {
      const [a, b] = await two({ type: 'ud', sourceAddress: host6 });
      await a.send(Buffer.from('ping'), { to: b.endpoint });
      expect((await nextOf(b)).sender).toMatchObject({ gid: host6, qpNumber: a.number });
    });
  });

  test('a partition that the port does not have is refused', async () => {
    const [a] = await two({ pkeyIndex: 0 });
    const pkeyIndex = a.pd.context.queryPkeys(a.port).length;
    const refusal = RegExp(`pkeyIndex is ${pkeyIndex}.* has .*0xffff at \\d`);
    await expect(a.pd.createQueuePair({ pkeyIndex })).rejects.toThrow(refusal);
    await expect(a.modify({ pkeyIndex })).rejects.toThrow(refusal);
  });

  test('modify derives the mask, and explains a refusal', async () => {
    const [a] = await two();
    const { gid, lid } = a.endpoint;
    const hintOf = async (attributes) => (await failureOf(a.modify(attributes))).message;
    expect(await hintOf({ state: 'rts' })).toMatch(/init to rts.*no such transition/);
    const rtr = {
      state: 'rtr',
      path: { gid, lid },
      mtu: 1024,
      remoteQpNumber: a.number,
      receivePsn: 7,
    };
    expect(await hintOf({ ...rtr, sendPsn: 1 })).toMatch(
      /init to rtr.*needs responderResources, rnrTimer.*not take sendPsn/,
    );
    await a.modify({ ...rtr, responderResources: 1, rnrTimer: 12 });
    await a.modify({
      state: 'rts',
      sendPsn: 7,
      ackTimeout: 14,
      retryCount: 6,
      rnrRetryCount: 7,
      initiatorDepth: 1,
    });
    await a.send(Buffer.from('self'));
    expect(String((await nextOf(a)).data)).toBe('self');
    await a.modify({ access: { remoteRead: true } });
    expect(a.query().access).toEqual({ remoteRead: true, remoteWrite: false, remoteAtomic: false });
    await a.modify({ state: 'error' });
    expect(a.state).toBe('closed');
  });

  (capabilities.unreliableConnected ? test : test.skip)(
    'UC sends and writes, and refuses reads',
    async () => {
      const [a, b] = await joined({ type: 'uc' });
      const target = b.pd.allocate(2, { remoteWrite: true });
      await a.write(Buffer.from('uc'), target.remote, { immediate: 3 });
      expect([(await nextOf(b)).immediate, String(target.buffer)]).toEqual([3, 'uc']);
      expect((await failureOf(a.read(a.pd.allocate(1), target.remote))).code).toBe(
        'ERR_RDMA_UNSUPPORTED',
      );
    },
  );

  test('a datagram comes without its header, and its sender takes the reply', async () => {
    const [a, b] = await two({ type: 'UD', messages: undefined });
    const [question, answer] = [b.pd.allocate(8), a.pd.allocate(8)];
    const [asked, answered] = [b.recv(question), a.recv(answer)];
    await a.send(Buffer.from('ping'), { to: viaJson(b.endpoint), immediate: 9 });
    expect(await asked).toMatchObject({
      byteLength: 4,
      immediate: 9,
      sender: { qpNumber: a.number },
    });
    await b.send(question.slice(0, 4), { to: (await asked).sender });
    expect([(await answered).byteLength, answer.buffer.toString('utf8', 0, 4)]).toEqual([
      4,
      'ping',
    ]);
    await expect(a.send(Buffer.of(1))).rejects.toThrow(/to must be a destination/);
    await expect(a.send(Buffer.alloc(a.endpoint.mtu + 1), { to: b.endpoint })).rejects.toThrow(
      RangeError,
    );
    expect((await failureOf(a.write(answer, question.remote))).code).toBe('ERR_RDMA_UNSUPPORTED');
  });

  test('UD takes an address handle, or a default peer for the post calls', async () => {
    const [a, b] = await two({ type: 'ud' });
    const { gid, lid, qpNumber } = b.endpoint;
    const addressHandle = await a.pd.createAddressHandle({ gid, lid });
    const to = { addressHandle, qpNumber };
    await Promise.all([
      a.send(Buffer.of(1), { to }),
      a.send(Buffer.of(2), { to }),
      addressHandle.close(),
    ]);
    expect((await failureOf(a.send(Buffer.of(3), { to }))).code).toBe('ERR_RDMA_CLOSED');
    await a.connect(b.endpoint);
    expect(a.postSend(0, a.pd.allocate(1), 0, 1)).toBe(true);
    for (const byte of [1, 2, 0]) expect((await nextOf(b)).data).toEqual(Buffer.of(byte));
  });

  test('datagram endpoints find each other by address and port', async () => {
    const before = kernelObjects();
    const [a, b] = [
      await rdma.createDatagramEndpoint({ host }),
      await rdma.createDatagramEndpoint({ host }),
    ].map(own);
    const { port } = b.address();
    await a.send(Buffer.alloc(a.mtu, 1), await a.resolve({ host, port }));
    const { data, sender } = await nextOf(b);
    await b.send(data, sender);
    expect((await nextOf(a)).data).toEqual(Buffer.alloc(a.mtu, 1));
    await b.close();
    expect((await failureOf(a.resolve({ host, port }))).reason).toBe('no-listener');
    await a.close();
    expect(kernelObjects()).toEqual(before);
  });
});

eachDeviceWith('multicast', ({ host }) => {
  test('members of a group get its datagrams until they leave', async () => {
    const group = '239.7.7.7';
    const [a, b, c] = (
      await Promise.all([0, 1, 2].map(() => rdma.createDatagramEndpoint({ host })))
    ).map(own);
    const [to] = await Promise.all([a.join(group), b.join(group), c.join(group), c.join(group)]);
    await a.send(Buffer.from('all'), to);
    for (const member of [b, c]) expect(String((await nextOf(member)).data)).toBe('all');
    await b.leave(group);
    await a.send(Buffer.from('rest'), to);
    const { data, sender } = await nextOf(c);
    await c.send(Buffer.from('direct'), await c.resolve({ host, port: b.address().port }));
    expect([String(data), sender.qpNumber, String((await nextOf(b)).data)]).toEqual([
      'rest',
      a.qp.number,
      'direct',
    ]);
    await expect(a.join(host)).rejects.toThrow(TypeError);
    await c.close(); // while still a member
    expect(await c.closed).toBeUndefined();
  });
});
