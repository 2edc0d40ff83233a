/** The bytes of version 1, and what a peer that breaks them can do. */
const { once } = require('node:events');
const net = require('node:net');
const { ReplyError } = require('../../dist/lib/channel');
const { Channel } = require('../../dist/lib/channel/channel');
const { checkSettings } = require('../../dist/lib/channel/settings');
const { channelKit, heldHandler } = require('../support/channels');
const { frame, frameReader, HELLO } = require('../support/raw-channel');
const { eventually, failureOf, seededRandom, sized, sleep } = require('../support/toolkit');

const kit = channelKit('127.0.0.1', { fallback: 'tcp' });
const [KiB, MiB] = [1 << 10, 1 << 20];
const NOWHERE = Buffer.alloc(20);
const times = (count, make) => Array.from({ length: count }, (_, i) => make(i));

async function rawClient(options, first = HELLO) {
  const server = await kit.listen(options);
  const socket = net.connect(server.address().port, '127.0.0.1').on('error', () => {});
  const reader = frameReader();
  socket.on('data', reader.push).write(first);
  const send = (...frames) => socket.write(Buffer.concat(frames));
  const failure = once(server, 'channelError').then(([error]) => error);
  return { ...reader, server, socket, send, failure, channel: () => [...server.channels][0] };
}

test('a whole conversation, byte for byte', async () => {
  const server = await kit.listen({
    onRequest: (data) =>
      data.length > 2 ? Promise.reject(new ReplyError('no', { code: 'X' })) : data,
  });
  const socket = net.connect(server.address().port, '127.0.0.1');
  let heard = '';
  socket.on('data', (chunk) => (heard += chunk.toString('hex')));
  const exchange = async (said, expected) => {
    socket.write(Buffer.from(said.replaceAll(' ', ''), 'hex'));
    await eventually(() => expect(heard).toBe(expected.replaceAll(' ', '')), 2000);
    heard = '';
  };
  await exchange(
    '4e524348 01000000 00000100',
    '4e524348 01000000 00000040  06000000 00000000 00001000',
  );
  await exchange('02000000 07000000 02000000 6869', '03000000 07000000 02000000 6869');
  await exchange('02000000 08000000 01400000', `07000000 00000000 01400000 ${'00'.repeat(20)}`);
  await exchange(
    `09000000 00000000 01400000 ${'ab'.repeat(16_385)}`,
    '04000000 08000000 04000000 6e6f ff58',
  );
  await exchange('0d000000 00000000 00000000', '0e000000 00000000 00000000');
  const [channel] = server.channels;
  socket.write(Buffer.from('0e0000000000000000000000', 'hex'));
  expect([channel.maxMessageSize, await channel.closed]).toEqual([65_536, undefined]);
});

test('a peer of a later version is answered in version 1', async () => {
  const peer = await rawClient({}, frame('hello', 2, 100));
  expect((await peer.next('hello')).id).toBe(1);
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
])('a request that came with the greeting is not handled if onChannel %s', async (_, onChannel) => {
  const onRequest = jest.fn();
  const peer = await rawClient({ onRequest, onChannel }, Buffer.concat([HELLO, frame('request')]));
  expect([(await peer.failure).message, onRequest.mock.calls]).toEqual(['not you', []]);
});

test('a client that admit refuses gets Refuse, and one that does not wait is dropped', async () => {
  const refused = await rawClient({ admit: () => false });
  await once(refused.socket, 'close');
  expect(refused.frames.map(({ type }) => type)).toEqual(['refuse']);
  const onRequest = jest.fn();
  const hasty = await rawClient(
    { admit: () => true, onRequest },
    Buffer.concat([HELLO, frame('request')]),
  );
  expect([(await hasty.failure).message, onRequest.mock.calls]).toEqual([
    expect.stringMatching(/did not wait/),
    [],
  ]);
});

const large = (id = 0) => frame('request', id, MiB);

test.each([
  ['no greeting', [frame('credit')], /did not begin with a greeting/, true],
  ['another protocol', [Buffer.from('GET / HTTP/1.1\r\n')], /no frame of type/, true],
  ['version 0', [frame('hello', 0, 1)], /version 0/, true],
  ['a second greeting', [HELLO], /greeted twice/],
  ['an unknown type', [frame(15)], /no frame of type 15/],
  ['a length past the limit', [frame('request', 0, 2 ** 30 + 1)], /maxMessageSize/],
  ['a long error', [frame('error', 0, 16_385)], /16385 bytes/],
  ['a long piece', [frame('data', 0, 2 * MiB + 1)], /2097153 bytes/],
  ['an id in use', [frame('request', 3), frame('request', 3)], /request 3 is in use/],
  ['an id past the limit', [frame('request', 16_384)], /request 16384 is in use, or too high/],
  ['a reply to nothing', [frame('reply', 9)], /request 9, which awaits no answer/],
  [
    'requests past the window',
    times(16_384, (id) => frame('request', id, Number(id === 16_383), id === 16_383 ? 'x' : '')),
    /request without credit/,
  ],
  ['messages past the window', times(2049, () => frame('message')), /message without credit/],
  ['credit past the window', [frame('credit', 0, MiB + 1)], /more credit/],
  ['a grant for nothing', [frame('grant', 0, 1, NOWHERE)], /no transfer 0/],
  ['a withdrawal of nothing', [frame('withdraw', 5)], /no transfer 5/],
  ['an answer to no grant', [frame('written', 0, 1)], /never made/],
  ['a request after its end', [frame('done'), large()], /after its end/],
])('%s ends that channel alone', async (_, frames, message, replacesHello = false) => {
  const bytes = Buffer.concat(replacesHello ? frames : [HELLO, ...frames]);
  const onRequest = (data) => (data.length > 0 ? data : new Promise(() => {}));
  const { server, failure } = await rawClient({ onRequest }, bytes);
  expect(await failure).toMatchObject({
    code: 'ERR_RDMA_PROTOCOL',
    message: expect.stringMatching(message),
  });
  expect(String(await (await kit.connect(server.address().port)).request('x'))).toBe('x');
});

test.each([
  ['is shorter', frame('data', 0, 1, 'x')],
  ['claims a write that TCP cannot make', frame('written', 0, 256 * KiB)],
  ['skips a live transfer', frame('skipped')],
])('an answer to a grant that %s is refused', async (_, answer) => {
  const peer = await rawClient(heldHandler(), Buffer.concat([HELLO, large()]));
  await peer.next('grant');
  peer.send(answer);
  expect((await peer.failure).message).toMatch(/does not fit a grant/);
});

test.each([
  ['past the end', [frame('grant', 0, 20 * KiB + 1, NOWHERE)], /granted 20481 bytes/],
  ['of nothing', [frame('grant', 0, 0, NOWHERE)], /granted 0 bytes/],
  ['too many', times(5, () => frame('grant', 0, 1, NOWHERE)), /too many grants/],
  ['with an address on TCP', [frame('grant', 0, 1, Buffer.alloc(20, 1))], /cannot take its piece/],
])('a grant %s reads nothing', async (_, grants, message) => {
  const peer = await rawClient({ onRequest: () => Buffer.alloc(20 * KiB) });
  peer.send(frame('request'));
  await peer.next('reply');
  peer.send(...grants);
  expect((await peer.failure).message).toMatch(message);
  expect(peer.frames.map(({ type }) => type)).not.toContain('data');
});

test('memory grows as bytes arrive, not as they are announced', async () => {
  const peer = await rawClient(heldHandler());
  const allocate = jest.spyOn(Buffer, 'allocUnsafeSlow');
  peer.send(frame('message', 0, 2 ** 30), ...times(100, (id) => frame('request', id, 2 ** 30)));
  for (let piece = 0; piece < 8; piece++) {
    const { length } = await peer.next('grant');
    peer.send(frame('data', 0, length, Buffer.alloc(length)));
  }
  await peer.next('grant');
  const largest = Math.max(...allocate.mock.calls.flat());
  allocate.mockRestore();
  expect(largest).toBeLessThanOrEqual(8 * 8 * 256 * KiB);
});

test.each([
  ['does not read its replies', 16 * KiB, (peer) => peer.socket.pause(), 2000],
  ['does not fetch its replies', 16 * MiB, () => {}, 18],
])('a peer that %s gets no more handlers started', async (_, size, stall, most) => {
  let started = 0;
  const reply = Buffer.allocUnsafeSlow(size);
  const peer = await rawClient({ onRequest: () => (started++, reply) });
  stall(peer);
  peer.send(...times(10_000, (id) => frame('request', id)));
  await eventually(() => peer.channel()?.stats().requestsReceived === 10_000);
  await sleep(100);
  peer.socket.destroy();
  expect(started).toBeLessThan(most);
});

test('a peer that never greets is dropped, on both sides', async () => {
  const { failure } = await rawClient({ timeout: 50 }, Buffer.alloc(0));
  const silent = net.createServer((socket) => socket.resume()).listen(0, '127.0.0.1');
  await once(silent, 'listening');
  const errors = [
    await failure,
    await failureOf(kit.connect(silent.address().port, { timeout: 50 })),
  ];
  silent.close();
  expect(errors.map(({ code }) => code)).toEqual(['ERR_RDMA_TIMEOUT', 'ERR_RDMA_TIMEOUT']);
});

/** A link that takes everything, and whose input the test supplies. */
function scriptedLink() {
  const link = { transport: 'tcp', remote: { address: 'fuzz', port: 1 }, room: 0, unref() {} };
  link.closed = new Promise((resolve) => (link.close = link.reset = async () => resolve()));
  link.attach = (reader) => (link.reader = reader);
  link.heard = frameReader();
  link.send = (bytes, start, end) => (link.heard.push(bytes.subarray(start, end)), end - start);
  return link;
}

test('seeded frames, cut anywhere and corrupted, end at worst in a protocol error', async () => {
  const random = seededRandom(20_261_229);
  const pick = (...choices) => choices[Math.floor(random() * choices.length)];
  const randomFrame = () => {
    const size = pick(0, 3, 16_385, 20_000, 20_000);
    const carried = Buffer.alloc(size > 16_384 ? 0 : size);
    const id = pick(0, 0, 1, 2);
    const bytes = pick(
      ...['message', 'request', 'reply'].map((type) => () => frame(type, id, size, carried)),
      ...['cancel', 'withdraw', 'refuse', 'skipped', 'close', 'done'].map(
        (type) => () => frame(type, id),
      ),
      () => frame('request', Math.floor(random() * 16_384), size, carried),
      () => frame('error', id, 2, 'no'),
      () => frame('credit', 0, 4096),
      () => frame('grant', id, pick(10_000, 20_000), NOWHERE),
      () => frame('data', 0, 20_000, Buffer.alloc(20_000)),
    )();
    if (random() < 0.3) bytes[Math.floor(random() * 12)] ^= 1 << Math.floor(random() * 8);
    return bytes;
  };
  /** Mostly what a real peer might say next, so that the others meet every state. */
  const likelyFrame = ({ heard }, transfers) => {
    const { type, id, length } = heard.frames.shift() ?? {};
    const size = pick(3, 20_000);
    const carried = Buffer.alloc(size > 16_384 ? 0 : size);
    const frames = [];
    if (type === 'grant') frames.push(frame('data', 0, length, Buffer.alloc(length)));
    if (['message', 'request', 'reply'].includes(type) && length > 16_384) {
      const number = transfers.count++;
      frames.push(pick(frame('grant', number, length, NOWHERE), frame('refuse', number)));
    }
    if (type === 'request') frames.push(frame('reply', id, size, carried));
    frames.push(frame(pick('message', 'request'), Math.floor(random() * 16_384), size, carried));
    return Buffer.concat(frames);
  };
  const onRequest = (data) => pick(data, Buffer.alloc(20_000), Promise.resolve('late'));
  const endings = new Set();
  for (let run = 0; run < sized(500, 20_000); run++) {
    const link = scriptedLink();
    const feed = (bytes) => {
      for (let at = 0, end; at < bytes.length; at = end) {
        end = Math.min(at + (at < 40 ? pick(1, 5, 12, 1e5) : 1e5), bytes.length);
        link.reader.onBytes(bytes, at, end);
        link.reader.onWritable();
      }
    };
    const { signal } = new AbortController();
    const opening = Channel.open(link, checkSettings({ onRequest }), {}, signal);
    feed(Buffer.concat([HELLO, frame('credit', 0, 8192)]));
    const channel = await opening;
    const calls = Promise.allSettled([
      channel.request(Buffer.alloc(20_000)),
      channel.request('x', { into: Buffer.alloc(pick(1, 20_000)) }),
      channel.send(Buffer.alloc(20_000)),
    ]);
    const transfers = { count: 0 };
    for (let step = 0; step < 30; step++) {
      await feed(random() < 0.1 ? randomFrame() : likelyFrame(link, transfers));
    }
    void link.close();
    endings.add((await channel.closed)?.code);
    await calls;
    expect(channel.stats()).toMatchObject({ pending: 0, unanswered: 0 });
  }
  endings.delete(undefined);
  expect([...endings].sort()).toEqual([
    'ERR_RDMA_CLOSED',
    'ERR_RDMA_DISCONNECTED',
    'ERR_RDMA_PROTOCOL',
  ]);
}, 600_000);
