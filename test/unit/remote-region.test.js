const fc = require('fast-check');
const { RemoteRegion } = require('../..');

const fields = fc.record({
  address: fc.bigInt(0n, 2n ** 64n - 2n ** 53n),
  length: fc.maxSafeNat(),
  rkey: fc.nat(2 ** 32 - 1),
});

test('the wire format is u64 address, u64 length, u32 rkey, big-endian', () => {
  const hex = 'fedcba9876543210' + '0000000100000002' + 'a1b2c3d4';
  const region = new RemoteRegion({
    address: 0xfedcba9876543210n,
    length: 2 ** 32 + 2,
    rkey: 0xa1b2c3d4,
  });
  expect(region.toBytes().toString('hex')).toBe(hex);
  expect(RemoteRegion.fromBytes(Buffer.from(hex, 'hex'))).toEqual(region);
});

test('any region survives its bytes, at any offset and with any padding', () => {
  const property = fc.property(fields, fc.uint8Array(), (given, padding) => {
    const bytes = Buffer.concat([padding, new RemoteRegion(given).toBytes(), padding]);
    expect({ ...RemoteRegion.fromBytes(bytes.subarray(padding.length)) }).toEqual({ ...given });
  });
  fc.assert(property, { seed: 1 });
});

test('a slice lies inside its region, or is refused', () => {
  const property = fc.property(
    fields,
    fc.maxSafeInteger(),
    fc.maxSafeInteger(),
    (given, offset, length) => {
      const slice = () => new RemoteRegion(given).slice(offset, length);
      const fits = offset >= 0 && length >= 0 && BigInt(offset) + BigInt(length) <= given.length;
      if (fits)
        expect({ ...slice() }).toEqual({
          address: given.address + BigInt(offset),
          length,
          rkey: given.rkey,
        });
      else expect(slice).toThrow(RangeError);
    },
  );
  fc.assert(property, { seed: 1, numRuns: 1000 });
});

test("a peer's bytes are checked", () => {
  expect(() => RemoteRegion.fromBytes(Buffer.alloc(19))).toThrow(/20 bytes, not 19/);
  expect(() => RemoteRegion.fromBytes(Buffer.alloc(20, 0xff))).toThrow(RangeError);
  expect(() => RemoteRegion.fromBytes('00'.repeat(20))).toThrow(TypeError);
  expect(() => new RemoteRegion({ address: 2n ** 64n - 1n, length: 2, rkey: 0 })).toThrow(
    /past 2\^64/,
  );
  expect(() => new RemoteRegion({ address: 1, length: 1, rkey: 1 })).toThrow(
    /address must be a bigint/,
  );
});

test('it cannot be changed', () => {
  const region = new RemoteRegion({ address: 1n, length: 1, rkey: 1 });
  expect(Reflect.set(region, 'length', 2)).toBe(false);
});
