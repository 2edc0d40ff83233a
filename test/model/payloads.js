/** The bytes that programs move. No two transfers that could be confused have the same. */
const { createHash } = require('node:crypto');
const { HUGE_MESSAGE, LARGE_MESSAGE } = require('./generate');

const OFFSETS = 50_021;
const NOISE = createHash('shake128', { outputLength: OFFSETS + HUGE_MESSAGE }).digest();

/** What memory is filled with once its operation has settled. */
const SPOILED = 0xdd;

function payload(seed, serial, size) {
  const start = ((seed % OFFSETS) * 1009 + serial * 17) % OFFSETS;
  const bytes = Buffer.from(NOISE.subarray(start, start + size));
  bytes.writeUInt16LE(serial);
  return bytes;
}

const serialOf = (bytes) => (bytes.length < 2 ? undefined : bytes.readUInt16LE());

const ALL_SPOILED = Buffer.alloc(LARGE_MESSAGE, SPOILED);
const isSpoiled = (bytes) => bytes.equals(ALL_SPOILED.subarray(0, bytes.length));

module.exports = { isSpoiled, payload, serialOf, SPOILED };
