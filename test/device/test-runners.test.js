/** Test runners replace timers, and load modules into a V8 context of their own. */
const { once } = require('node:events');
const support = require('../support');
const { channelKit } = require('../support/channels');

const { anyDevice, failureOf, inChild } = support;

afterEach(() => jest.useRealTimers());

anyDevice(({ host }) => {
  test('channels work, time out and close while every timer, tick and clock is fake', async () => {
    const onRequest = (data) => (data.length > 0 ? data : new Promise(() => {}));
    jest.useFakeTimers();
    const { server, client } = await channelKit(host).pair({ onRequest });
    const replies = await Promise.all(['a', 'b', 'c'].map((text) => client.request(text)));
    expect(replies.join()).toBe('a,b,c');
    expect((await failureOf(client.request('', { timeout: 5 }))).code).toBe('ERR_RDMA_TIMEOUT');
    await server.close({ timeout: 5 });
    expect(jest.getTimerCount()).toBe(0);
  });

  test("a socket emits 'close' under fake timers", async () => {
    jest.useFakeTimers();
    const server = support.rdmaNet.createServer((socket) => socket.end('bye').resume());
    await once(server.listen(0, host), 'listening');
    const socket = support.rdmaNet.connect(server.address().port, host).resume();
    expect(await once(socket, 'close')).toEqual([false]);
    await once(server.close(), 'close');
    expect(jest.getTimerCount()).toBe(0);
  });

  test('the library works in a V8 context that has no Symbol.dispose of its own', async () => {
    const scenario = async (_, { host, entry }) => {
      const { readFileSync } = require('node:fs');
      const { createRequire } = require('node:module');
      const vm = require('node:vm');
      const { AbortController, Buffer, process } = globalThis;
      const parsingContext = vm.createContext({ AbortController, Buffer, process });
      const loaded = {};
      const load = (file) => {
        if (!file.includes('/dist/')) return require(file);
        if (file in loaded) return loaded[file];
        const names = ['exports', 'require', '__dirname'];
        const run = vm.compileFunction(readFileSync(file, 'utf8'), names, { parsingContext });
        const folder = require('node:path').dirname(file);
        run((loaded[file] = {}), (name) => load(createRequire(file).resolve(name)), folder);
        return loaded[file];
      };
      const { connectChannel, listenChannels } = load(entry);
      const server = await listenChannels({ host, port: 0, onRequest: (data) => data });
      const channel = await connectChannel({ host, port: server.address().port });
      const reply = String(await channel.request('hello'));
      await server[Symbol.asyncDispose]();
      return reply;
    };
    const entry = require.resolve('../../dist/lib/channel');
    expect(await inChild(scenario, { host, entry })).toBe('hello');
  });
});
