const channelSuite = require('../support/channel-suite');
const { channelKit, heldHandler, upTo } = require('../support/channels');
const { inChild, stopProcesses } = require('../support/processes');
const { failureOf } = require('../support/toolkit');

afterEach(stopProcesses);

channelSuite(channelKit('127.0.0.1', { fallback: 'tcp' }), 'tcp');

test('without the fallback, a machine with no device says so', async () => {
  const kit = channelKit('127.0.0.1');
  const errors = await Promise.all(
    [kit.listen(), kit.connect(1, { reconnect: true })].map(failureOf),
  );
  expect(errors.map(({ code }) => code)).toEqual(['ERR_RDMA_NO_DEVICE', 'ERR_RDMA_NO_DEVICE']);
});

test('it works without the addon, and what is closed or unref()ed lets the process exit', async () => {
  const scenario = async ({ rdmaChannel: { connectChannel, listenChannels } }) => {
    const options = { host: 'localhost', fallback: 'tcp' };
    const onChannel = (channel) => channel.unref();
    const server = await listenChannels({ ...options, port: 0, onChannel, onRequest: () => 'hi' });
    const client = await connectChannel({
      ...options,
      port: server.address().port,
      reconnect: true,
    });
    const reply = await client.request(Buffer.alloc(1 << 20), { timeout: 600_000 });
    server.unref();
    client.unref();
    return String(reply);
  };
  const env = { ...process.env, NODE_RDMA_ADDON: 'missing.node' };
  expect(await inChild(scenario, {}, { env })).toBe('hi');
});

test('slow handlers that would use up the memory lose their replies, unless those are shared', async () => {
  const kit = channelKit('127.0.0.1', { fallback: 'tcp' });
  const shared = Buffer.alloc(20 << 10);
  const memory = jest.spyOn(process, 'constrainedMemory').mockReturnValue(800 << 10);
  const outcomes = [];
  try {
    for (const replyOf of [() => shared, () => Buffer.alloc(20 << 10)]) {
      const held = heldHandler();
      const { server, client } = await kit.pair(held);
      server.on('handlerError', () => {});
      const calls = upTo(30).map(() =>
        client.request('').then(
          () => 'kept',
          (error) => error.remoteCode,
        ),
      );
      await held.reached(30);
      for (const { answer } of held.calls) answer(replyOf());
      outcomes.push((await Promise.all(calls)).filter((each) => each === 'OVERLOADED').length);
    }
  } finally {
    memory.mockRestore();
  }
  expect(outcomes).toEqual([0, 14]);
});
