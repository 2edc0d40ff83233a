/** The manual's samples that handle a peer's bytes, run as they are printed. */
const { eachDeviceWith, own, pair, rdma } = require('../support');
const { samplesIn } = require('../support/manual');
const { onlyIf } = require('../support/only-if');

const AsyncFunction = (async () => {}).constructor;

function sample(page, call) {
  const { code } = samplesIn(page).find(({ code }) => code.includes(call));
  return (names) => AsyncFunction(...Object.keys(names), code)(...Object.values(names));
}

eachDeviceWith('immediateData', ({ host, device, capabilities }) => {
  /** A write with immediate data takes a receive, and leaves the bytes that were in it. */
  async function sendThenWrite(client, server, receive) {
    const { remote } = server.pd.allocate(6, { remoteWrite: true });
    await Promise.all([receive(), client.send(Buffer.from('secret'))]);
    await Promise.all([receive(), client.write(Buffer.alloc(6), remote, { immediate: 1 })]);
    await Promise.all([receive(), client.send(Buffer.from('last'))]);
  }

  test('that of conn.recv() prints no earlier message', async () => {
    const { client, server } = await pair(host);
    const [run, printed] = [sample('docs/api/data-path.md', 'conn.recv('), []];
    const names = {
      conn: server,
      local: server.pd.allocate(64),
      console: { log: (it) => printed.push(it) },
    };
    await sendThenWrite(client, server, () => run(names));
    expect(printed).toEqual(['secret', 'last']);
  });

  onlyIf(capabilities.sharedReceiveQueues, () => {
    test('that of srq.recv() echoes no earlier message', async () => {
      const srq = own(rdma.openDevice(device)).createProtectionDomain().createSharedReceiveQueue();
      const { client, server } = await pair(host, { serverQueuePair: { srq } });
      const [run, local] = [sample('docs/api/queues.md', 'srq.recv('), srq.pd.allocate(64)];
      const echoes = client.messages({ size: 64, count: 4 });
      await sendThenWrite(client, server, () => run({ srq, local }));
      const echoed = [await echoes.next(), await echoes.next()];
      expect(echoed.map(({ value }) => String(value.data))).toEqual(['secret', 'last']);
    });
  });
});
