import { types } from 'node:util';
import { integer, MAX_UINT32, outOfRange, subrange, uint64, wrongType } from '../../core/arguments';

export interface RemoteRegionFields {
  address: bigint;
  length: number;
  rkey: number;
}

/** A peer's memory, as a target for reads and writes. It is immutable. */
export class RemoteRegion implements RemoteRegionFields {
  /** The size of the serialised form. */
  static readonly BYTES = 20;

  declare readonly address: bigint;
  declare readonly length: number;
  declare readonly rkey: number;

  // As int32s, so that the data path needs neither a bigint nor a double.
  readonly #addressLow: number = 0;
  readonly #addressHigh: number = 0;
  readonly #key: number = 0;

  constructor(fields: RemoteRegionFields) {
    if (typeof fields !== 'object' || fields === null) {
      throw wrongType('A remote region', '{ address, length, rkey }', fields);
    }
    this.address = uint64('address', fields.address);
    this.length = integer('length', fields.length, 0, Number.MAX_SAFE_INTEGER);
    this.rkey = integer('rkey', fields.rkey, 0, MAX_UINT32);
    if (this.address + BigInt(this.length) > 1n << 64n) {
      throw outOfRange(`${this.length} bytes at address ${this.address} would run past 2^64.`);
    }
    this.#addressLow = Number(this.address & 0xffffffffn) | 0;
    this.#addressHigh = Number(this.address >> 32n) | 0;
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

  /** Reads what `toBytes` wrote. Further bytes, such as the padding of private data, are ignored. */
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

  /** 20 bytes, big-endian: u64 address, u64 length, u32 rkey. */
  toBytes(): Buffer {
    const bytes = Buffer.alloc(RemoteRegion.BYTES);
    bytes.writeBigUInt64BE(this.address, 0);
    bytes.writeBigUInt64BE(BigInt(this.length), 8);
    bytes.writeUInt32BE(this.rkey, 16);
    return bytes;
  }

  slice(offset: number, length?: number): RemoteRegion {
    const size = subrange('the remote region', this.length, offset, length);
    return new RemoteRegion({
      address: this.address + BigInt(offset),
      length: size,
      rkey: this.rkey,
    });
  }
}
