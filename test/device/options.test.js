/** Every call that takes options refuses a misspelt one, and a signal without its braces. */
const { runInLab } = require('../../dist/lib/lab');
const { anyDeviceWith, failureOf, own, pair, rdma, rdmaChannel, rdmaNet } = require('../support');
const { channelKit } = require('../support/channels');

anyDeviceWith('memoryWindowsType2', ({ host, device }) => {
  test('options that would be ignored are a TypeError', async () => {
    const valkey = require('../../dist/lib/net/valkey');
    const { client: conn } = await pair(host);
    const { client: channel, server } = await channelKit(host).pair();
    const context = own(rdma.openDevice(device));
    const { pd } = conn;
    const region = pd.allocate(8, { windows: true });
    const { remote } = region;
    const listener = own(await rdma.listen({ host, port: 0 }));
    const endpoint = own(await rdma.createDatagramEndpoint({ host }));
    const reconnecting = own(rdma.reconnect({ host, port: 1, setup() {} }));
    const [qp, window] = [await pd.createQueuePair(), pd.createMemoryWindow()];
    const table = [
      [rdma, 'listen connect resolve reconnect createDatagramEndpoint estimateQueuePairMemory'],
      [rdma.budget, 'set'],
      [context, 'createCompletionQueue close'],
      [
        pd,
        'createPool createMemoryWindow createSharedReceiveQueue createAddressHandle createQueuePair',
      ],
      [pd, 'allocate allocateAsync', 8],
      [pd, 'register', Buffer.alloc(8)],
      [pd, 'registerDmaBuf', { fd: 0, length: 1 }],
      [pd.createPool({ bytes: 8 }), 'take', 8],
      [region, 'close'],
      [window, 'bind', conn, region],
      [window, 'revoke'],
      [pd.createSharedReceiveQueue(), 'recv', region],
      [qp, 'connect', qp.endpoint],
      [qp, 'modify', {}],
      [conn, 'connect accept reject messages close'],
      [conn, 'send recv', region],
      [conn, 'write read', region, remote],
      [conn, 'writeMany readMany', region, remote, []],
      [conn, 'fetchAdd', remote, 1n],
      [conn, 'compareSwap', remote, 1n, 1n],
      [listener, 'getRequest close'],
      [reconnecting, 'get close'],
      [endpoint, 'resolve messages'],
      [endpoint, 'join leave', '239.1.1.1'],
      [endpoint, 'send', region, endpoint.qp.endpoint],
      [rdmaChannel, 'listenChannels connectChannel'],
      [channel, 'request send', 'x'],
      [channel, 'messages close'],
      [server, 'close'],
      [rdmaNet, 'connector'],
      [rdmaNet, 'serve', require('node:net').createServer()],
      [valkey, 'connect'],
      [valkey.Connector, 'with'],
      [{ runInLab }, 'runInLab', ['true']],
    ];
    const wrong = [
      [{ timeOut: 1 }, /has no option 'timeOut'/],
      [new AbortController().signal, /must be a plain object, as in \{ signal \}/],
    ];
    for (const [target, names, ...args] of table) {
      for (const name of names.split(' ')) {
        for (const [options, message] of wrong) {
          const error = await failureOf(() => target[name](...args, options));
          expect(`${name}: ${error.name} ${error.message}`).toMatch(
            RegExp(`TypeError .*${message.source}`),
          );
        }
      }
    }
    const signal = new AbortController().signal;
    for (const call of [rdmaNet.connect, rdmaNet.createServer, (it) => new rdmaNet.Agent(it)]) {
      expect(() => call(signal)).toThrow(/plain object/);
    }
    expect(() => rdmaNet.createServer().listen(signal)).toThrow(/plain object/);
  });
});
