/** The bytes of version 2, and what a peer that breaks them can do. */
const { once } = require('node:events');
const net = require('node:net');
const { ReplyError } = require('../../dist/lib/channel');
const { channelKit, echo, heldHandler } = require('../support/channels');
const { start, stopProcesses } = require('../support/processes');
const { CREDIT, frame, frameReader, hello, words } = require('../support/raw-channel');
const { eventually, failureOf, patternOf, sleep } = require('../support/toolkit');

afterEach(stopProcesses);

const kit = channelKit('127.0.0.1', { fallback: 'tcp' });
const [KiB, MiB] = [1 << 10, 1 << 20];
const LOGIN = Buffer.concat([hello(), frame('settings', 0, 0, { maxRequests: 10 })]);
const times = (count, make) => Array.from({ length: count }, (_, i) => make(i));
const grant = (id, ...numbers) => frame('grant', id, words(...numbers));

async function rawClient(options, first) {
  const server = await kit.listen(options);
  const socket = net.connect(server.address().port, '127.0.0.1').on('error', () => {});
  const reader = frameReader();
  socket.on('data', reader.push).write(first ?? LOGIN);
  const send = (...frames) => socket.write(Buffer.concat(frames));
  const failure = once(server, 'channelError').then(([error]) => error);
  if (first === undefined) await reader.next('requestCredit');
  return { ...reader, server, socket, send, failure, channel: () => [...server.channels][0] };
}

/** A server that answers the first bytes with `answer`. */
async function rawServer(answer, test) {
  const server = net.createServer((socket) =>
    socket.once('data', () => socket.write(answer)).on('error', () => {}),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return test(server.address().port).finally(() => server.close());
}

test('a whole conversation, byte for byte', async () => {
  const get = (data) =>
    data.length > 2 ? Promise.reject(new ReplyError('no', { code: 'X' })) : data;
  const server = await kit.listen({ onRequest: { get } });
  const socket = net.connect(server.address().port, '127.0.0.1');
  let heard = '';
  socket.on('data', (chunk) => (heard += chunk.toString('hex')));
  const exchange = async (said, expected) => {
    socket.write(Buffer.from(said.replaceAll(' ', ''), 'hex'));
    await eventually(
      () => expect(heard).toMatch(RegExp(`^${expected.replaceAll(' ', '')}$`)),
      2000,
    );
    heard = '';
  };
  await exchange(
    '4e524348 02000000 00000100',
    '4e524348 02000000 00000040  01003500 00000000 00000000 050800.{16} 082000.{64} 0a0400 00000100',
  );
  await exchange(
    '01000000 00000000 00000000',
    '02000000 00000000 00000000  0a000000 00000000 00001000  08000000 00000000 00002000',
  );
  await exchange('04010600 07000000 02000000 010300676574 6869', '05010000 07000000 02000000 6869');
  await exchange(
    '04000600 08000000 01400000 010300676574',
    '0f010000 00000000 0c000000 00000000 00000000 01400000',
  );
  await exchange(
    `10010000 00000000 01400000 ${'ab'.repeat(16_385)}`,
    '06010400 08000000 02000000 07010058 6e6f',
  );
  await exchange('16000000 00000000 00000000', '17000000 00000000 00000000');
  const [channel] = server.channels;
  socket.write(Buffer.from('170000000000000000000000', 'hex'));
  expect([channel.maxMessageSize, await channel.closed]).toEqual([65_536, undefined]);
});

test('a peer in Python, written from the specification, logs in, calls, streams and closes', async () => {
  const { createHmac } = require('node:crypto');
  const admit = ({ credentials, challenge }) =>
    credentials.equals(createHmac('sha256', 'key').update(challenge).digest());
  const onRequest = {
    echo: (data) => data,
    describe: (_, { headers, deadline }) => `${headers.name} ${deadline > Date.now()}`,
    askBack: (data, { channel }) => channel.request(data),
  };
  const messages = [];
  async function onChannel(channel) {
    for await (const data of channel)
      messages.push(data.equals(patternOf(data.length)) && data.length);
  }
  const server = await kit.listen({ admit, onRequest, onChannel, onStream: (it) => it.pipe(it) });
  const script = require.resolve('../fixtures/channel_peer.py');
  expect(await start(['python3', script, String(server.address().port), 'key']).result()).toEqual({
    echoes: [true, true, true],
    described: 'python true',
    askedBack: 'OLLEH',
    unknown: 'UNKNOWN_METHOD',
    streamed: true,
  });
  await eventually(() => server.channels.size === 0);
  expect([messages, server.stats().refused]).toEqual([[5, 300_000], 0]);
  const refused = await start(['python3', script, String(server.address().port), 'wrong']).exited;
  expect(refused.stderr).toMatch(/refused: 0/);
});

test('a later version is answered in this one, and its unknown frames and fields are skipped', async () => {
  const peer = await rawClient(
    echo,
    Buffer.concat([hello(3), frame(200, 1, 'new'), frame('settings', 0, 0, { 99: 'x' })]),
  );
  await peer.next('requestCredit');
  peer.send(
    frame(128, 0, 'news', { 77: '' }),
    frame('request', 1, 'hi', { 200: 'new', flags: 0x80 }),
  );
  expect([(await peer.next('hello')).id, String((await peer.next('reply')).payload)]).toEqual([
    2,
    'hi',
  ]);
});

test('a peer of version 1 gives an error that names both versions, on either side', async () => {
  const peer = await rawClient({}, hello(1));
  const errors = [
    await peer.failure,
    await rawServer(hello(1), (port) => failureOf(kit.connect(port, { reconnect: true }))),
  ];
  const expected = {
    code: 'ERR_RDMA_PROTOCOL',
    message: expect.stringMatching(/version 1.*version 2/),
  };
  expect(errors).toMatchObject([expected, expected]);
  expect(peer.frames.map(({ type, id }) => [type, id])).toEqual([
    ['hello', 2],
    ['refuse', 2],
  ]);
});

test.each([
  [
    'throws',
    () => {
      throw new Error('not you');
    },
  ],
  [
    'is async, and throws before it awaits',
    async () => {
      throw new Error('not you');
    },
  ],
])('a client is never welcomed if onChannel %s', async (_, onChannel) => {
  const peer = await rawClient({ onChannel }, LOGIN);
  expect((await peer.failure).message).toBe('not you');
  expect(peer.frames.map(({ type }) => type)).toEqual(['hello', 'settings', 'refuse']);
});

test.each([
  ['no greeting', [Buffer.from('GET / HTTP/1.1\r\n')], /did not begin with a greeting/],
  ['a request before the settings', [hello(), frame('request', 0, '')], /did not wait/],
  ['a request while admit decides', [LOGIN, frame('request', 0, '')], /did not wait/],
  [
    'more than a few KiB',
    [hello(), frame('settings', 0, 0, { credentials: Buffer.alloc(5200) }).subarray(0, 12)],
    /5203 bytes/,
  ],
  [
    'a field past its frame',
    [hello(), Buffer.from('010003000000000000000000090100', 'hex')],
    /field 9 has the wrong size/,
  ],
])('in the handshake, %s ends the connection', async (_, frames, message) => {
  const onRequest = jest.fn();
  const peer = await rawClient({ admit: () => true, onRequest }, Buffer.concat(frames));
  expect([(await peer.failure).message, onRequest.mock.calls]).toEqual([
    expect.stringMatching(message),
    [],
  ]);
});

const large = (id = 0) => frame('request', id, MiB);
const header = (type, length) => frame(type, 0, length, { flags: 1 });

test.each([
  ['second settings', [frame('settings')], /may not send a frame of type 1 /],
  ['an unknown type', [frame(127)], /type 127/],
  ['a length past the limit', [frame('request', 0, 2 ** 30 + 1)], /maxMessageSize/],
  ['a long payload', [header('request', 16_385)], /16385 bytes/],
  ['a long piece', [header('data', 65_537)], /65537 bytes/],
  ['a transfer of nothing', [frame('request', 0, 0)], /no bytes/],
  ['an id in use', [frame('request', 3, ''), frame('open', 3)], /request 3 is in use/],
  ['an id past the limit', [frame('request', 65_536, '')], /request 65536 is in use, or too high/],
  ['a reply to nothing', [frame('reply', 9, '')], /request 9, which awaits no answer/],
  [
    'requests past the window',
    times(9000, (id) => frame('request', id, 2 ** 30)),
    /request without credit/,
  ],
  [
    'messages past the window',
    times(2049, () => frame('message', 0, '')),
    /message without credit/,
  ],
  [
    'a chunk before there is a reader',
    [frame('open'), frame('chunk', 0, 'x')],
    /chunk without credit/,
  ],
  [
    'two ends of a stream',
    [frame('open'), frame('end'), frame('end')],
    /after the end of a stream/,
  ],
  ['too much credit', [frame('requestCredit', 0, 2 ** 30 + 1)], /more credit/],
  ['a confirmation of nothing', [frame('messageCredit', 1)], /never sent/],
  ['a Pong to nothing', [frame('pong')], /never sent/],
  ['a grant for nothing', [grant(0, 0, 0, 1)], /no transfer 0/],
  ['a withdrawal of nothing', [frame('withdraw', 5)], /no transfer 5/],
  [
    'data that was not granted',
    [frame('message', 0, MiB), frame('data', 0, 'x')],
    /than was granted/,
  ],
  ['a bulk connection on TCP', [frame('bulkAsk')], /may not send a frame of type 24/],
  ['a request after its end', [frame('done'), large()], /after its end/],
])('%s ends that channel alone', async (_, frames, message) => {
  const onRequest = (data) => (data.length > 0 ? data : new Promise(() => {}));
  const { server, failure, send } = await rawClient({ onRequest, onStream() {} });
  send(...frames);
  expect(await failure).toMatchObject({
    code: 'ERR_RDMA_PROTOCOL',
    message: expect.stringMatching(message),
  });
  expect(String(await (await kit.connect(server.address().port)).request('x'))).toBe('x');
});

test.each([
  ['past the end', [grant(0, 0, 0, 20 * KiB + 1)], /granted 20481 bytes/],
  ['of nothing', [grant(0, 0, 0, 0)], /grant is empty/],
  ['with a gap', [grant(0, 5, 0, 1)], /granted 1 bytes at 5/],
  ['that goes back', [grant(0, 0, 0, 10), grant(0, 0, 0, 10)], /granted 10 bytes at 0/],
  ['followed by Taken', [grant(0, 0, 0, 10), frame('taken')], /cannot have all/],
])('a grant %s reads nothing', async (_, grants, message) => {
  const peer = await rawClient({ onRequest: () => Buffer.alloc(20 * KiB) });
  peer.send(frame('request', 0, ''));
  await peer.next('reply');
  peer.send(...grants);
  expect((await peer.failure).message).toMatch(message);
  expect(peer.frames.map(({ type }) => type)).not.toContain('data');
});

test('nothing is allocated for what is only announced', async () => {
  const peer = await rawClient(heldHandler());
  const allocate = jest.spyOn(Buffer, 'allocUnsafeSlow');
  peer.send(frame('message', 0, 2 ** 30), ...times(100, (id) => frame('request', id, 2 ** 30)));
  await peer.next('grant');
  const largest = Math.max(...allocate.mock.calls.flat());
  allocate.mockRestore();
  expect([largest < 64 * KiB, peer.server.stats().bufferedBytes]).toEqual([true, 2 ** 30]);
});

test.each([
  ['does not read its replies', 16 * KiB, (peer) => peer.socket.pause(), 2000],
  ['does not fetch its replies', 16 * MiB, () => {}, 9],
])('a peer that %s gets no more handlers started', async (_, size, stall, most) => {
  let started = 0;
  const reply = Buffer.allocUnsafeSlow(size);
  const peer = await rawClient({
    onRequest: () => (started++, reply),
    maxBufferedBytes: 256 * MiB,
  });
  stall(peer);
  peer.send(...times(4000, (id) => frame('request', id, '')));
  await eventually(() => peer.channel().stats().requestsReceived === 4000);
  await sleep(100);
  expect(await (await kit.connect(peer.server.address().port)).request('')).toHaveLength(size);
  peer.socket.destroy();
  expect(started - 1).toBeLessThan(most);
});

test('a peer that sits on room which others wait for, in the limit or the pool, is dropped', async () => {
  const dropped = [{ maxBufferedBytes: 100 * KiB }, { pool: kit.pool(MiB) }].map(async (room) => {
    const peer = await rawClient({ onRequest() {}, ...room });
    peer.send(large());
    await peer.next('grant');
    const client = await kit.connect(peer.server.address().port);
    expect(await client.request(Buffer.alloc(MiB))).toHaveLength(0);
    expect((await peer.failure).message).toMatch(/other clients wait for/);
  });
  await Promise.all(dropped);
});

test('a Cutoff that crosses a withdrawal shows the message that resolved meanwhile as lost', async () => {
  const peer = await rawClient({});
  peer.send(CREDIT);
  const stop = new AbortController();
  const withdrawn = failureOf(peer.channel().send(Buffer.alloc(MiB), { signal: stop.signal }));
  const accepted = peer.channel().send('behind it');
  await peer.next('message');
  stop.abort();
  await Promise.all([withdrawn, accepted]);
  const { closed } = peer.channel();
  peer.send(frame('close'), frame('cutoff', 0), frame('decline', 0), frame('done'));
  expect((await closed).lostMessages).toBe(1);
});

test('a caller whose clock has fallen behind is asked for the time, and its calls still run', async () => {
  const clock = (value) => Buffer.from(Float64Array.of(value).buffer);
  const first = Buffer.concat([hello(), frame('settings', 0, 0, { clock: clock(1e6) })]);
  const peer = await rawClient(echo, first);
  await peer.next('requestCredit');
  peer.send(frame('request', 0, 'hi', { timeLeft: 5000, clock: clock(0) }));
  peer.send(frame('pong', (await peer.next('ping')).id, 0, { clock: clock(1) }));
  expect(String((await peer.next('reply')).payload)).toBe('hi');
  peer.send(CREDIT, frame('request', 0, 'hi', { timeLeft: 0 }));
  const { flags, fields } = await peer.next('error');
  expect([flags, String(fields.code)]).toEqual([5, 'DEADLINE_EXCEEDED']);
});

test('a peer that never greets is dropped, on both sides', async () => {
  const { failure } = await rawClient({ timeout: 50 }, Buffer.alloc(0));
  const errors = [
    await failure,
    await rawServer('', (port) => failureOf(kit.connect(port, { timeout: 50 }))),
  ];
  expect(errors.map(({ code }) => code)).toEqual(['ERR_RDMA_TIMEOUT', 'ERR_RDMA_TIMEOUT']);
});
