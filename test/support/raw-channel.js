/** A peer written from docs/channel-wire.md alone, with none of the library's channel code. */
const { once } = require('node:events');
const { eventually, rdma } = require('./toolkit');

const NAMES =
  `settings welcome refuse request reply error cancel requestCredit message messageCredit open
  chunk end chunkCredit grant data taken withdraw decline ping pong close done bulkAsk bulkOffer bulkReady
  bulkLeave cutoff`.split(/\s+/);
const TAGS =
  `method headerName headerValue timeLeft clock cuts code challenge credentials maxRequests
  maxSegments token`.split(/\s+/);

const words = (...values) => Buffer.from(Uint32Array.from(values).buffer);

/** A `body` that is a number is the frame's length. Any other is its payload. */
function frame(type, id = 0, body = 0, { flags = 0, ...fields } = {}) {
  const encoded = Object.entries(fields).map(([name, value]) => {
    const bytes = typeof value === 'number' ? words(value) : Buffer.from(value);
    const tag = TAGS.indexOf(name) + 1 || Number(name);
    return Buffer.concat([Buffer.of(tag, bytes.length, bytes.length >> 8), bytes]);
  });
  const payload = typeof body === 'number' ? undefined : Buffer.from(body);
  const { length: size } = Buffer.concat(encoded);
  const first = Buffer.of(
    NAMES.indexOf(type) + 1 || type,
    flags | Number(!!payload),
    size,
    size >> 8,
  );
  return Buffer.concat([
    first,
    words(id, payload?.length ?? body),
    ...encoded,
    payload ?? Buffer.of(),
  ]);
}

const hello = (version = 2, size = 2 ** 30) =>
  Buffer.concat([Buffer.from('NRCH'), words(version, size)]);
const CREDIT = Buffer.concat([
  frame('requestCredit', 0, 1 << 20),
  frame('messageCredit', 0, 1 << 20),
]);

/** Give `push` what arrives. `next(type)` takes the oldest frame of that type. */
function frameReader() {
  const frames = [];
  let [bytes, hasHello] = [Buffer.alloc(0), false];
  function parse() {
    const [id, length] = [4, 8].map((at) => bytes.readUInt32LE(at));
    if (!hasHello) return [12, { type: (hasHello = 'hello'), id, length }];
    const [flags, fields, payloadAt] = [bytes[1], {}, 12 + bytes.readUInt16LE(2)];
    const end = payloadAt + (flags & 1 ? length : 0);
    if (bytes.length < end) return [];
    for (let at = 12; at < payloadAt; at += 3 + bytes.readUInt16LE(at + 1)) {
      fields[TAGS[bytes[at] - 1]] = bytes.subarray(at + 3, at + 3 + bytes.readUInt16LE(at + 1));
    }
    const payload = bytes.subarray(payloadAt, end);
    const [offset, connection, ...segments] =
      NAMES[bytes[0] - 1] === 'grant' ? new Uint32Array(Uint8Array.from(payload).buffer) : [];
    return [
      end,
      {
        type: NAMES[bytes[0] - 1],
        flags,
        id,
        length,
        fields,
        payload,
        offset,
        connection,
        segments,
      },
    ];
  }
  return {
    frames,
    push(chunk) {
      for (bytes = Buffer.concat([bytes, chunk]); bytes.length >= 12;) {
        const [end, parsed] = parse();
        if (parsed === undefined) return;
        frames.push(parsed);
        bytes = bytes.subarray(end);
      }
    },
    async next(type) {
      const find = () => frames.findIndex((each) => each.type === type);
      await eventually(() => find() >= 0);
      return frames.splice(find(), 1)[0];
    },
  };
}

/** A client by RDMA, which announces each receive again with its next packet. `own` must close what it is given. */
async function rawRdmaClient(host, server, own, privateData = Buffer.from('NRCH\x02')) {
  const queuePair = { messages: { size: 4096, count: 8 } };
  const conn = own(
    await rdma.connect({ host, port: server.address().port, privateData, queuePair }),
  );
  const reader = frameReader();
  let owed = 0;
  const packet = (credits, bytes) => conn.send(Buffer.concat([words(credits, 0), bytes]));
  const send = (...frames) => packet([owed, (owed = 0)][0], Buffer.concat(frames));
  const read = async () => {
    for await (const { data } of conn.messages()) {
      reader.push(data.subarray(8));
      if (++owed >= 4) void send().catch(() => {});
    }
  };
  read().catch(() => {});
  const failure = once(server, 'channelError').then(([error]) => error);
  /** Gives the server's end. */
  async function logIn() {
    await send(hello(), frame('settings', 0, 0, { maxRequests: 100, maxSegments: 127 }));
    await reader.next('welcome');
    await send(CREDIT);
    return [...server.channels].at(-1);
  }
  /** Gives the bulk connection that the server offers. */
  async function joinBulk() {
    const { length: port, fields } = await reader.next('bulkOffer');
    const bulk = own(await rdma.connect({ host, port, privateData: fields.token }));
    await bulk.send(Buffer.alloc(0));
    await reader.next('bulkReady');
    return bulk;
  }
  return { ...reader, conn, packet, send, failure, logIn, joinBulk };
}

module.exports = { CREDIT, frame, frameReader, hello, rawRdmaClient, words };
