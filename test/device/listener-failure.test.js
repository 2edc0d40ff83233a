/** A server whose listener dies must not run out of work and exit as if all were well. */
const { anyDevice, failureOf, rdma, startScenario } = require('../support');

anyDevice(({ host }) => {
  /** A change of user makes the listener stale, which shows when a client comes. */
  async function afterSetuid(kind) {
    const scenario = async (toolkit, { host, kind }) => {
      const isStream = kind === 'stream';
      const server = isStream
        ? await toolkit.rdmaNet.serve(require('node:net').createServer(), { host, port: 0 })
        : await toolkit.rdmaChannel.listenChannels({ host, port: 0 });
      if (kind === 'listened') server.on('error', ({ code }) => console.log(code));
      if (kind === 'watched') void server.closed.then(({ code }) => console.log(code));
      process.setuid(process.getuid());
      console.log(`port ${server.address().port}`);
    };
    const child = startScenario(scenario, { host, kind });
    const port = Number((await child.printed(/port (\d+)/))[1]);
    await failureOf(rdma.connect({ host, port }));
    return child.exited;
  }

  const STALE = expect.stringMatching(/ERR_RDMA_STALE_CONTEXT/);

  test.each([
    ['channel', { code: 1, stderr: STALE }],
    ['stream', { code: 1, stderr: STALE }],
    ['listened', { code: 0, stdout: STALE, stderr: '' }],
    ['watched', { code: 0, stdout: STALE, stderr: expect.stringMatching(/RDMA_LISTENER_FAILED/) }],
  ])('a server of the kind %s says that its listener has died', async (kind, expected) => {
    expect(await afterSetuid(kind)).toMatchObject(expected);
  });
});
