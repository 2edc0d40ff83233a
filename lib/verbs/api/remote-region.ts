import { types } from 'node:util';
import { integer, MAX_UINT32, outOfRange, subrange, uint64, wrongType } from '../../core/arguments';

export interface RemoteRegionFields {
  address: bigint;
  length: number;
  rkey: number;
}

export interface RemoteRegionJson {
  address: string;
  length: number;
  rkey: number;
}

/**
 * Passes a slice to the constructor, which need not check it again. The slice's address is in
 * `halves`.
 */
const part = { address: 0n, length: 0, rkey: 0 };
/** Joins and splits an address, which bigint arithmetic does slowly. */
const halves = new DataView(new ArrayBuffer(8));

/** A peer's memory, as a target for reads and writes. It is immutable. */
export class RemoteRegion implements RemoteRegionFields {
  /** How many bytes `toBytes` returns. */
  static readonly BYTES = 20;

  declare readonly address: bigint;
  declare readonly length: number;
  declare readonly rkey: number;

  // The address and the key are also kept as int32s, so that the data path needs neither a bigint
  // nor a double.
  readonly #addressLow: number = 0;
  readonly #addressHigh: number = 0;
  readonly #key: number = 0;

  constructor(fields: RemoteRegionFields) {
    if (fields === part) {
      this.address = halves.getBigUint64(0, true);
      this.length = part.length;
      this.rkey = part.rkey;
    } else {
      ({ address: this.address, length: this.length, rkey: this.rkey } = checkFields(fields));
      halves.setBigUint64(0, this.address, true);
    }
    this.#addressLow = halves.getInt32(0, true);
    this.#addressHigh = halves.getInt32(4, true);
    this.#key = this.rkey | 0;
    Object.freeze(this);
  }

  /** @internal */
  get addressLow(): number {
    return this.#addressLow;
  }

  /** @internal */
  get addressHigh(): number {
    return this.#addressHigh;
  }

  /** @internal */
  get key(): number {
    return this.#key;
  }

  /**
   * Creates a remote region from the bytes that `toBytes` returned. Any further bytes, such as the
   * padding of private data, are ignored.
   */
  static fromBytes(bytes: Uint8Array): RemoteRegion {
    if (!types.isUint8Array(bytes)) throw wrongType('bytes', 'a Uint8Array', bytes);
    if (bytes.length < RemoteRegion.BYTES) {
      throw outOfRange(`A remote region takes ${RemoteRegion.BYTES} bytes, not ${bytes.length}.`);
    }
    const view = new DataView(bytes.buffer, bytes.byteOffset);
    return new RemoteRegion({
      address: view.getBigUint64(0),
      length: Number(view.getBigUint64(8)),
      rkey: view.getUint32(16),
    });
  }

  /**
   * Encodes the remote region as 20 bytes, to send to a peer. The bytes are a u64 address, a u64
   * length and a u32 rkey, all big-endian.
   */
  toBytes(): Buffer {
    const bytes = Buffer.alloc(RemoteRegion.BYTES);
    bytes.writeBigUInt64BE(this.address, 0);
    bytes.writeBigUInt64BE(BigInt(this.length), 8);
    bytes.writeUInt32BE(this.rkey, 16);
    return bytes;
  }

  /**
   * Returns the remote region as plain JSON. The address is a decimal string, because a JSON number
   * cannot hold 64 bits.
   */
  toJSON(): RemoteRegionJson {
    return { address: String(this.address), length: this.length, rkey: this.rkey };
  }

  /** Creates a remote region from the object that `toJSON` returned. */
  static fromJSON(json: RemoteRegionJson): RemoteRegion {
    const address: unknown = json?.address;
    if (typeof address !== 'string' || !/^\d{1,20}$/.test(address)) {
      throw wrongType('address', 'a string of decimal digits', address);
    }
    return new RemoteRegion({ ...json, address: BigInt(address) });
  }

  /**
   * Returns the part of this remote region that starts at `offset`. By default the part runs to the
   * region's end.
   */
  slice(offset: number, length?: number): RemoteRegion {
    part.length = subrange('the remote region', this.length, offset, length);
    part.rkey = this.rkey;
    const low = (this.#addressLow >>> 0) + (offset >>> 0);
    const high =
      (this.#addressHigh >>> 0) + Math.floor(offset / 2 ** 32) + (low > MAX_UINT32 ? 1 : 0);
    // An empty slice at the end of the address space has no address.
    if (high > MAX_UINT32) uint64('address', this.address + BigInt(offset));
    halves.setUint32(0, low, true);
    halves.setUint32(4, high, true);
    return new RemoteRegion(part);
  }
}

function checkFields(fields: RemoteRegionFields): RemoteRegionFields {
  if (typeof fields !== 'object' || fields === null) {
    throw wrongType('A remote region', '{ address, length, rkey }', fields);
  }
  const address = uint64('address', fields.address);
  const length = integer('length', fields.length, 0, Number.MAX_SAFE_INTEGER);
  const rkey = integer('rkey', fields.rkey, 0, MAX_UINT32);
  if (address + BigInt(length) > 1n << 64n) {
    throw outOfRange(`${length} bytes at address ${address} would run past 2^64.`);
  }
  return { address, length, rkey };
}
