/** How verbs, channels and streams reach a host: its addresses, the retries, and the path. */
const { subscribe, unsubscribe } = require('node:diagnostics_channel');
const dns = require('node:dns');
const { once } = require('node:events');
const support = require('../support');
const { channelKit } = require('../support/channels');
const { intercept } = require('../support/injection');

const { eachDevice, eachDeviceButIwarp, eventually, failureOf, own, rdma } = support;

const NAME = 'service.test';
const never = () => new Promise(() => {});

afterEach(() => jest.restoreAllMocks());

/** Has every name stand for what `addresses()` gives or throws. */
function resolveTo(addresses) {
  const lookup = async () =>
    addresses().map((address) => ({ address, family: address.includes(':') ? 6 : 4 }));
  jest.spyOn(dns.promises, 'lookup').mockImplementation(lookup);
  jest
    .spyOn(dns, 'lookup')
    .mockImplementation((_, __, done) => lookup().then((all) => done(null, all), done));
}

/** Each entry point: a server, and a client that gives the address that it has reached. */
function entryPoints(kit) {
  const serveVerbs = async (options) => own(await support.echoServer(options.host, options)).port;
  return {
    verbs: {
      serve: serveVerbs,
      dial: async (options) => own(await rdma.connect(options)).remoteAddress,
    },
    channels: {
      serve: async (options) => (await kit.listen(options)).address().port,
      dial: async ({ port, ...options }) => (await kit.connect(port, options)).remoteAddress,
    },
    streams: {
      async serve({ host, port = 0, ...options }) {
        const server = support.rdmaNet.createServer(options, (socket) =>
          socket.on('error', () => {}).resume(),
        );
        await once(server.listen(port, host), 'listening');
        own({ close: () => void server.close() });
        return server.address().port;
      },
      async dial(options) {
        const socket = support.rdmaNet.connect(options);
        own({ close: () => void socket.destroy() });
        await once(socket, 'connect');
        return socket.remoteAddress;
      },
    },
  };
}

const KINDS = ['verbs', 'channels', 'streams'];

// siw's kernel driver can panic when a connection is abandoned half made.
eachDeviceButIwarp(({ host, host6, transport }) => {
  const kit = channelKit(host);
  const points = entryPoints(kit);
  /** It takes no request, like a host that is down. */
  const silentAt = async (host, port) => own(await rdma.listen({ host, port, admit: never }));
  const withTwoAddresses = host6 ? test : test.skip;

  withTwoAddresses.each(KINDS)(
    '%s move on from a silent address, long before the timeout',
    async (kind) => {
      const port = await points[kind].serve({ host: host6 });
      await silentAt(host, port);
      resolveTo(() => [host, host6]);
      const timeout = { [kind === 'streams' ? 'connectTimeout' : 'timeout']: 600_000 };
      expect(await points[kind].dial({ host: NAME, port, ...timeout })).toBe(host6);
    },
  );

  withTwoAddresses('a slow first address still wins over a silent second', async () => {
    let admit;
    const admitted = new Promise((resolve) => (admit = resolve));
    const port = await points.verbs.serve({ host, admit: () => admitted });
    own(await rdma.listen({ host: host6, port, admit: () => (admit(true), never()) }));
    resolveTo(() => [host, host6]);
    expect(await points.verbs.dial({ host: NAME, port })).toBe(host);
  });

  withTwoAddresses("a server's rejection ends the attempts", async () => {
    const port = await points.verbs.serve({ host: host6, admit: () => false });
    await silentAt(host, port);
    resolveTo(() => [host, host6]);
    const error = await failureOf(rdma.connect({ host: NAME, port, timeout: 600_000 }));
    expect([error.code, error.reason]).toEqual(['ERR_RDMA_REJECTED', 'rejected']);
  });

  withTwoAddresses('reconnect() moves on from an address where nothing listens', async () => {
    const port = await points.verbs.serve({ host: host6 });
    resolveTo(() => [host, host6]);
    const setup = (conn) => conn.connect().then(() => conn.remoteAddress);
    const client = own(rdma.reconnect({ host: NAME, port, setup, minDelay: 1, retry: 1 }));
    expect(await client.get()).toBe(host6);
  });

  test.each(KINDS)('%s give the path to the queue pairs of both ends', async (kind) => {
    const paths = {};
    const port = await points[kind].serve({ host, ackTimeout: 13 });
    const note = ({ connection: { qp, localPort } }) => {
      const { ackTimeout, path } = qp.query();
      paths[localPort === port ? 'server' : 'client'] = [ackTimeout, path.trafficClass];
    };
    subscribe('node-rdma:connection:connected', note);
    own({ close: () => unsubscribe('node-rdma:connection:connected', note) });
    await points[kind].dial({ host, port, typeOfService: 104, ackTimeout: 12 });
    await eventually(() => paths.server !== undefined);
    expect([paths.client[0], paths.server[0]]).toEqual([12, 13]);
    if (transport === 'roce') expect([paths.client[1], paths.server[1]]).toEqual([104, 104]);
  });

  test('a client that has left before its request is taken is no shortage', async () => {
    const listener = own(await rdma.listen({ host, port: 0 }));
    const controller = new AbortController();
    const { port } = listener.address();
    const connecting = failureOf(rdma.connect({ host, port, signal: controller.signal }));
    await eventually(() => listener.pending === 1);
    controller.abort();
    await connecting;
    await support.sleep(200); // The client's withdrawal gives the server no event to wait for.
    const failed = once(listener, 'requestError');
    void failureOf(listener.getRequest());
    expect((await failed)[0]).toMatchObject({
      code: 'ERR_RDMA_DISCONNECTED',
      hint: expect.stringContaining('The client may have given up'),
    });
  });
});

eachDevice(({ host }) => {
  const kit = channelKit(host);
  const points = entryPoints(kit);

  test.each(KINDS)('%s listen with the type of service', async (kind) => {
    const values = [];
    intercept('setTypeOfService', (set, id, value) => (values.push(value), set(id, value)));
    const port = await points[kind].serve({ host, typeOfService: 96 });
    expect([await points[kind].dial({ host, port }), values]).toEqual([host, [96]]);
  });

  test.each(KINDS)(
    '%s open a connection with no call that sleeps in a driver on the event loop',
    async (kind) => {
      const port = await points[kind].serve({ host });
      const calls = new Set();
      for (const name of ['createProtectionDomain', 'createCompletionQueue', 'allocateRegion']) {
        intercept(name, (call, ...args) => {
          const result = call(...args);
          calls.add(`${name} ${typeof result.then === 'function' ? 'off' : 'on'} the loop`);
          return result;
        });
      }
      await points[kind].dial({ host, port }); // The first opens the device.
      calls.clear();
      await points[kind].dial({ host, port });
      expect([...calls].sort()).toEqual([
        'allocateRegion off the loop',
        'createCompletionQueue off the loop',
        'createProtectionDomain off the loop',
      ]);
    },
  );

  test('a channel connects from its sourceAddress, and refuses one that is no address', async () => {
    const { peer, port } = await kit.pair({}, { sourceAddress: host });
    expect(peer.remoteAddress).toBe(host);
    const foreign = await failureOf(kit.connect(port, { sourceAddress: '203.0.113.201' }));
    expect(foreign.message).toContain('from 203.0.113.201');
    const named = await failureOf(kit.connect(port, { sourceAddress: 'eth0' }));
    expect(named.message).toBe("sourceAddress must be an IP address, but is 'eth0'.");
  });

  test('a channel with reconnect looks its host up again, until the name is known', async () => {
    const port = await points.channels.serve({ host });
    let lookups = 0;
    resolveTo(() => {
      if (++lookups > 2) return [host];
      throw Object.assign(new Error('getaddrinfo EAI_AGAIN'), {
        code: 'EAI_AGAIN',
        syscall: 'getaddrinfo',
      });
    });
    const reached = await points.channels.dial({ host: NAME, port, reconnect: { minDelay: 1 } });
    expect([reached, lookups]).toEqual([host, 3]);
  });

  test("a socket's type of service can change until its first attempt", async () => {
    const port = await points.streams.serve({ host });
    const values = [];
    intercept('setTypeOfService', (set, id, value) => (values.push(value), set(id, value)));
    const socket = new support.rdmaNet.Socket();
    own({ close: () => void socket.destroy() });
    expect([socket.getTypeOfService(), socket.setTypeOfService(8).getTypeOfService()]).toEqual([
      0, 8,
    ]);
    await once(socket.connect(port, host).setTypeOfService(16), 'connect');
    expect([socket.setTypeOfService(32).getTypeOfService(), values]).toEqual([16, [16]]);
    expect(() => socket.setTypeOfService(256)).toThrow('typeOfService');
  });
});
