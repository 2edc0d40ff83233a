/** A peer written from docs/channel-wire.md alone, with none of the library's channel code. */
const { eventually } = require('./toolkit');

const NAMES =
  'message request reply error cancel credit grant written data skipped withdraw refuse close done';
const TYPES = {
  ...Object.fromEntries(NAMES.split(' ').map((name, i) => [name, i + 1])),
  hello: 0x4843524e,
};

function frame(type, id = 0, length = 0, payload = '') {
  const header = Buffer.alloc(12);
  [TYPES[type] ?? type, id, length].forEach((word, i) => header.writeUInt32LE(word, 4 * i));
  return Buffer.concat([header, Buffer.from(payload)]);
}

const HELLO = frame('hello', 1, 2 ** 30);

function payloadLength(type, length) {
  if (type === 'grant') return 20;
  const carries = ['message', 'request', 'reply'].includes(type) && length <= 16_384;
  return carries || type === 'error' || type === 'data' ? length : 0;
}

/** Give `push` what arrives. `next(type)` takes the oldest frame of that type. */
function frameReader() {
  const frames = [];
  let bytes = Buffer.alloc(0);
  return {
    frames,
    push(chunk) {
      for (bytes = Buffer.concat([bytes, chunk]); bytes.length >= 12;) {
        const [number, id, length] = [0, 4, 8].map((at) => bytes.readUInt32LE(at));
        const type = Object.keys(TYPES).find((name) => TYPES[name] === number);
        const end = 12 + payloadLength(type, length);
        if (bytes.length < end) return;
        frames.push({ type, id, length, payload: bytes.subarray(12, end) });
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

module.exports = { frame, frameReader, HELLO };
