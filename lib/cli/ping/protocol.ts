/**
 * The protocol of rdma-core's rping. In each round the client offers a source, which the server
 * reads, and then a sink, to which the server writes the text back. The server answers each offer.
 */
import { type MemoryRegion, RemoteRegion } from '../..';
import { plural } from '../../core/format';

export const DEFAULT_PORT = 7174;
export const MAX_PING_BYTES = 65535;
export const CONTROL_BYTES = 16;
export const QUEUE_PAIR = {
  maxSendWr: 7,
  maxRecvWr: 3,
  messages: { size: CONTROL_BYTES, count: 2 },
};

/** Big-endian: u64 address, u32 rkey, u32 length. */
export function encodeOffer({ remote }: MemoryRegion): Buffer {
  const bytes = Buffer.alloc(CONTROL_BYTES);
  bytes.writeBigUInt64BE(remote.address);
  bytes.writeUInt32BE(remote.rkey, 8);
  bytes.writeUInt32BE(remote.length, 12);
  return bytes;
}

export function checkControlMessage(bytes: Buffer): void {
  if (bytes.length === CONTROL_BYTES) return;
  throw new Error(
    `The peer does not speak rping: it sent ${plural(bytes.length, 'byte')}, not ${CONTROL_BYTES}.`,
  );
}

export function decodeOffer(bytes: Buffer): RemoteRegion {
  checkControlMessage(bytes);
  const length = bytes.readUInt32BE(12);
  if (length < 1 || length > MAX_PING_BYTES) {
    throw new Error(`The peer offered ${length} bytes, but a ping has 1 to ${MAX_PING_BYTES}.`);
  }
  return new RemoteRegion({
    address: bytes.readBigUInt64BE(),
    rkey: bytes.readUInt32BE(8),
    length,
  });
}
