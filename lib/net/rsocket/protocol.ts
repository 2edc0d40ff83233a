/**
 * The formats of rsockets. Each side offers the halves of its receive ring in turn, and the peer
 * writes into them. Every write is followed by a 32-bit word that says what it was.
 */
import { RdmaError, RemoteRegion } from '../..';

/** The top three bits of a word. */
export const Kind = { DATA: 0, GRANT: 4, MAPPING: 6, CONTROL: 7 } as const;
export const Control = { DISCONNECT: 0, KEEP_ALIVE: 1, SHUTDOWN: 2 } as const;

/**
 * Two words of node-rdma's own, with which an idle socket gives up a large ring. A receiver recalls
 * the buffers that it has offered, and the sender returns them. Both words are of the kind MAPPING,
 * which librdmacm ignores, and end with the number of offers so far, modulo 2^16.
 */
export const Shrink = { RECALL: 0x1000_0000, RETURN: 0x1800_0000 } as const;

const VALUE_BITS = 29;

export const wordOf = (kind: number, value: number): number => ((kind << VALUE_BITS) | value) >>> 0;
export const kindOf = (word: number): number => word >>> VALUE_BITS;
export const valueOf = (word: number): number => word & ((1 << VALUE_BITS) - 1);

/** Credits count data messages, modulo 2^16. */
export const SEQUENCE_MASK = 0xffff;

/** A buffer is described by a u64 address, a u32 key and a u32 length. */
export const ENTRY_BYTES = 16;
export const ENTRY_LENGTH_AT = 12;

/** What each side sends as private data. */
export interface ConnectionRecord {
  /** The byte order of what is written into its table. The record itself is always big-endian. */
  littleEndian: boolean;
  /** How many data messages it can take before it grants more. */
  credits: number;
  /** Where the peer writes the entries of the buffers that it offers. */
  table: RemoteRegion;
  /** Its first buffer, which stands for entry 0. */
  buffer: RemoteRegion;
}

const VERSION = 1;
const FLAG_BIG_ENDIAN = 1;
const AT = { version: 0, flags: 1, credits: 2, table: 8, buffer: 24 };
const RECORD_BYTES = 40;

export function protocolError(fault: string): RdmaError {
  return new RdmaError('ERR_RDMA_PROTOCOL', `The peer broke the rsockets protocol: ${fault}.`, {
    hint: 'It must use node-rdma/net, or the rsockets of librdmacm.',
  });
}

export function viewOf(bytes: Uint8Array): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}

export function writeEntry(
  view: DataView,
  at: number,
  { address, rkey, length }: Pick<RemoteRegion, 'address' | 'rkey' | 'length'>,
  littleEndian: boolean,
): void {
  view.setBigUint64(at, address, littleEndian);
  view.setUint32(at + 8, rkey, littleEndian);
  view.setUint32(at + ENTRY_LENGTH_AT, length, littleEndian);
}

/** `unit` is the size of what its length counts. */
export function readEntry(
  view: DataView,
  at: number,
  littleEndian: boolean,
  unit = 1,
): RemoteRegion {
  const length = view.getUint32(at + ENTRY_LENGTH_AT, littleEndian) * unit;
  const address = view.getBigUint64(at, littleEndian);
  if (address + BigInt(length) > 1n << 64n) throw protocolError('a buffer runs past 2^64');
  return new RemoteRegion({ address, length, rkey: view.getUint32(at + 8, littleEndian) });
}

export function encodeRecord({ littleEndian, credits, table, buffer }: ConnectionRecord): Buffer {
  const bytes = Buffer.alloc(RECORD_BYTES);
  const view = viewOf(bytes);
  view.setUint8(AT.version, VERSION);
  view.setUint8(AT.flags, littleEndian ? 0 : FLAG_BIG_ENDIAN);
  view.setUint16(AT.credits, credits);
  writeEntry(view, AT.table, { ...table, length: table.length / ENTRY_BYTES }, false);
  writeEntry(view, AT.buffer, buffer, false);
  return bytes;
}

export function decodeRecord(bytes: Uint8Array): ConnectionRecord {
  const refuse = (fault: string): RdmaError => protocolError(`its connection record ${fault}`);
  if (bytes.length < RECORD_BYTES) throw refuse(`has ${bytes.length} of ${RECORD_BYTES} bytes`);
  const view = viewOf(bytes);
  const version = view.getUint8(AT.version);
  if (version !== VERSION) throw refuse(`has version ${version}, not ${VERSION}`);
  const record = {
    littleEndian: (view.getUint8(AT.flags) & FLAG_BIG_ENDIAN) === 0,
    credits: view.getUint16(AT.credits),
    table: readEntry(view, AT.table, false, ENTRY_BYTES),
    buffer: readEntry(view, AT.buffer, false),
  };
  if (record.credits === 0) throw refuse('grants no credits');
  if (record.table.length < 2 * ENTRY_BYTES) throw refuse('has a table of fewer than 2 entries');
  if (record.buffer.length === 0) throw refuse('offers an empty buffer');
  return record;
}
