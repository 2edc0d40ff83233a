/** Seeded frames, cut anywhere and corrupted, against one channel. */
const { Channel } = require('../../dist/lib/channel/channel');
const { checkSettings } = require('../../dist/lib/channel/settings');
const { frame, frameReader, hello, words } = require('../support/raw-channel');
const { seededRandom, sized } = require('../support/toolkit');

/** A link that takes everything, and whose input the test supplies. */
function scriptedLink() {
  const link = { transport: 'tcp', remote: { address: 'fuzz', port: 1 }, room: 0 };
  link.unref = link.flush = () => {};
  link.closed = new Promise((resolve) => (link.close = link.reset = async () => resolve()));
  link.attach = (reader) => (link.reader = reader);
  link.heard = frameReader();
  link.put = (bytes, start, end) => (link.heard.push(bytes.subarray(start, end)), end - start);
  return link;
}

const random = seededRandom(20_261_231);
const below = (count) => Math.floor(random() * count);
const pick = (...choices) => choices[below(choices.length)];
const body = () => pick(Buffer.alloc(0), Buffer.alloc(3), 20_000);

function randomFrame() {
  const id = pick(0, 0, 1, 2);
  const fields = pick(
    {},
    {},
    { method: 'a', headerValue: 'b', headerName: 'c' },
    { timeLeft: below(3) },
    { cuts: words(below(30_000), below(30_000)) },
    { clock: words(below(2 ** 31), below(2 ** 31) * 2) },
    { [below(16)]: Buffer.alloc(below(9), below(256)) },
    { flags: below(16) },
  );
  const bytes = pick(
    () =>
      frame(
        pick('message', 'request', 'reply', 'error', 'open', 'chunk', 'data'),
        id,
        body(),
        fields,
      ),
    () => frame(pick(below(30), below(256)), id, pick(0, 4096), fields),
    () => frame('grant', id, words(pick(0, 10_000), pick(0, 0, 1), pick(10_000, 20_000))),
  )();
  if (random() < 0.3) bytes[below(Math.min(bytes.length, 24))] ^= 1 << below(8);
  return bytes;
}

/** Mostly what a real peer might say next, so that the other frames meet every state. */
function likelyFrames({ heard }, counts) {
  const frames = [];
  for (const { type, id, length, flags, segments } of heard.frames.splice(0, 3)) {
    const other = { flags: ~flags & 8 };
    if (type === 'grant' && segments[0] <= 65_536)
      frames.push(frame('data', id, Buffer.alloc(segments[0])));
    if (['message', 'request', 'reply'].includes(type) && !(flags & 1)) {
      const number = counts.transfers++;
      frames.push(pick(frame('grant', number, words(0, 0, length)), frame('decline', number)));
    }
    if (type === 'request') frames.push(frame('reply', id, body()));
    if (type === 'ping') frames.push(frame('pong', id));
    if (type === 'open') frames.push(frame('chunkCredit', id, 600, other));
    if (type === 'chunkCredit')
      frames.push(frame('chunk', id, 'abc', other), frame(pick('end', 200), id, 0, other));
  }
  return Buffer.concat([
    ...frames,
    frame(pick('message', 'request', 'open'), counts.ids++, body()),
  ]);
}

test('seeded frames end at worst in a protocol error, and leave nothing held', async () => {
  const onRequest = (data) => pick(data, [data, Buffer.alloc(20_000)], Promise.resolve('late'));
  const onStream = (stream) =>
    pick(
      () => stream.pipe(stream),
      () => stream.end('x'),
      () => {},
    )();
  const endings = new Set();
  for (let run = 0; run < sized(1000, 30_000); run++) {
    const link = scriptedLink();
    const feed = async (bytes) => {
      for (let at = 0, end; at < bytes.length; at = end) {
        end = Math.min(at + (at < 40 ? pick(1, 5, 12, 1e5) : pick(7000, 1e5)), bytes.length);
        link.reader.onBytes(bytes, at, end);
        link.reader.onWritable();
      }
    };
    const { signal } = new AbortController();
    const opening = Channel.open(link, checkSettings({ onRequest, onStream }), {}, signal);
    await feed(Buffer.concat([hello(), frame('settings', 0, 0, { maxRequests: 9 })]));
    await feed(
      Buffer.concat([
        frame('welcome'),
        frame('requestCredit', 0, 8192),
        frame('messageCredit', 0, 8192),
      ]),
    );
    const channel = await opening;
    const calls = Promise.allSettled([
      channel.request(Buffer.alloc(20_000)),
      channel.request('x', { into: [Buffer.alloc(2), Buffer.alloc(pick(1, 20_000))] }),
      channel.send(Buffer.alloc(20_000)),
      channel.flush(),
      channel.messages().next(),
      channel
        .openStream()
        .on('error', () => {})
        .end(Buffer.alloc(1000))
        .toArray(),
    ]);
    const counts = { transfers: 0, ids: 3 };
    for (let step = 0; step < 30; step++)
      await feed(random() < 0.1 ? randomFrame() : likelyFrames(link, counts));
    void link.close();
    endings.add((await channel.closed)?.code ?? (await channel.closed)?.stack);
    await calls;
    await channel
      .messages()
      .next()
      .catch(() => {});
    const { running, guessedBytes } = link.reader.share.limits;
    expect({ ...channel.stats(), running, guessedBytes }).toMatchObject({
      pending: 0,
      unanswered: 0,
      running: 0,
      guessedBytes: 0,
    });
  }
  for (const expected of [undefined, 'ERR_RDMA_CLOSED', 'ERR_RDMA_REJECTED'])
    endings.delete(expected);
  expect([...endings].sort()).toEqual(['ERR_RDMA_DISCONNECTED', 'ERR_RDMA_PROTOCOL']);
}, 600_000);
