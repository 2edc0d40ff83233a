/** What channels and their servers have in common with every other resource, by RDMA and by TCP. */
const { subscribe, unsubscribe } = require('node:diagnostics_channel');
const { inChild } = require('./processes');

function lifecycle(kit, testOnce) {
  testOnce('a channel and its server publish their opening, failure and close', async () => {
    const seen = [];
    const names = ['resource:open', 'error', 'resource:close'].map((name) => `node-rdma:${name}`);
    const note = (message, name) => seen.push({ name, ...message });
    for (const name of names) subscribe(name, note);
    const error = new Error('on purpose');
    try {
      const { server, client } = await kit.pair();
      for (const each of [client, server]) each.destroy(error);
      await Promise.all([client.closed, server.closed]);
      for (const [kind, resource] of Object.entries({
        channel: client,
        'channel server': server,
      })) {
        const own = seen.filter((each) => each.resource === resource);
        expect(own.map((each) => [each.name, each.kind, each.error])).toEqual(
          names.map((name, index) => [name, kind, index === 0 ? undefined : error]),
        );
      }
    } finally {
      for (const name of names) unsubscribe(name, note);
    }
  });

  testOnce(
    'ref() and unref() decide on the exit also while a channel waits to reconnect',
    async () => {
      const scenario = async ({ rdmaChannel, eventually }, to) => {
        const server = await rdmaChannel.listenChannels({ ...to, port: 0 });
        const reconnect = { minDelay: 3_600_000 };
        const client = await rdmaChannel.connectChannel({
          ...to,
          port: server.address().port,
          reconnect,
        });
        client.unref();
        await server.close();
        await eventually(() => client.state === 'reconnecting');
        client.ref();
        // This timer fires only if the channel keeps the process alive.
        await new Promise((resolve) => setTimeout(resolve, 500).unref());
        return client.unref().state;
      };
      expect(await inChild(scenario, { host: kit.host, ...kit.common })).toBe('reconnecting');
    },
  );

  testOnce('the wait for a server that is not up yet keeps the process alive', async () => {
    const scenario = async ({ rdmaChannel, failureOf }, to) => {
      const server = await rdmaChannel.listenChannels({ ...to, port: 0 });
      const { port } = server.address();
      await server.close();
      // The timer of this signal holds nothing.
      const waits = { timeout: Infinity, signal: AbortSignal.timeout(1500) };
      const reconnect = { minDelay: 3_600_000 };
      return (await failureOf(rdmaChannel.connectChannel({ ...to, ...waits, port, reconnect })))
        .name;
    };
    expect(await inChild(scenario, { host: kit.host, ...kit.common })).toBe('AbortError');
  });
}

module.exports = { lifecycle };
