const { EventEmitter } = require('node:events');
const { Readable } = require('node:stream');
const { buffer } = require('node:stream/consumers');
const fc = require('fast-check');
const { Cable } = require('../../dist/lib/lab/cable');
const { labelLines } = require('../../dist/lib/lab/labels');

const SEEDED = { seed: 1, numRuns: 100 };
const cuts = fc.array(fc.nat(400));

function cutUp(bytes, places) {
  const ends = [0, ...places.sort((a, b) => a - b), Infinity];
  return ends.slice(1).map((end, index) => bytes.subarray(ends[index], end));
}

describe('the cable', () => {
  function frame(payload) {
    const length = Buffer.alloc(4);
    length.writeUInt32BE(payload.length);
    return Buffer.concat([length, Buffer.from(payload)]);
  }

  function plugIn(cable, end) {
    const card = Object.assign(new EventEmitter(), { writable: true, writableLength: 0, got: [] });
    card.write = (bytes) => card.got.push(bytes);
    cable.plug(end, card);
    return card;
  }

  test('carries frames unchanged, however they are cut up', () => {
    const carries = (payloads, places) => {
      const cable = new Cable();
      const [from, to] = [0, 1].map((end) => plugIn(cable, end));
      const bytes = Buffer.concat(payloads.map(frame));
      for (const piece of cutUp(bytes, places)) from.emit('data', piece);
      expect([Buffer.concat(to.got), from.got]).toEqual([bytes, []]);
    };
    fc.assert(fc.property(fc.array(fc.uint8Array({ maxLength: 80 })), cuts, carries), SEEDED);
  });

  test('passes on no part of a frame whose sender lost power', () => {
    const cable = new Cable();
    const to = plugIn(cable, 1);
    plugIn(cable, 0).emit('data', frame('cut off').subarray(0, 6));
    plugIn(cable, 0).emit('data', frame('whole'));
    expect(Buffer.concat(to.got)).toEqual(frame('whole'));
  });

  test.each([{ writable: false }, { writableLength: 1 << 30 }])('drops frames at %j', (state) => {
    const cable = new Cable();
    const to = Object.assign(plugIn(cable, 1), state);
    plugIn(cable, 0).emit('data', frame('lost'));
    expect(to.got).toEqual([]);
  });
});

describe('labels', () => {
  const labelled = async (pieces) =>
    (await buffer(Readable.from(pieces).pipe(labelLines('> ')))).toString('latin1');

  test('stand before each line, whatever its bytes and however it is cut up', async () => {
    const bytes = Buffer.from('one\n\n\xff\x00\r\nno end', 'latin1');
    const holds = async (places) =>
      expect(await labelled(cutUp(bytes, places))).toBe('> one\n> \n> \xff\x00\r\n> no end\n');
    await fc.assert(fc.asyncProperty(fc.array(fc.nat(bytes.length)), holds), SEEDED);
  });

  test('break a line that does not end', async () => {
    const long = 'x'.repeat(65_536);
    expect(await labelled([long, 'y'])).toBe(`> ${long}\n> y\n`);
  });
});
