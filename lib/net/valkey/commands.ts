/** The control messages of Valkey's RDMA protocol: sends of 32 bytes, big-endian. */
import { RdmaError, RemoteRegion } from '../..';

export const COMMAND_BYTES = 32;
export const Command = {
  GET_FEATURES: 0,
  SET_FEATURES: 1,
  KEEP_ALIVE: 2,
  OFFER_BUFFER: 3,
} as const;

const AT = { address: 16, length: 24, rkey: 28 };

export function protocolError(fault: string): RdmaError {
  return new RdmaError('ERR_RDMA_PROTOCOL', `The peer broke Valkey's RDMA protocol: ${fault}.`, {
    hint: 'Check that the port is the rdma-port of a Valkey server.',
  });
}

/** `into` must be zeroed. */
export function writeOffer(into: Buffer, { address, length, rkey }: RemoteRegion): void {
  into.writeUInt16BE(Command.OFFER_BUFFER);
  into.writeBigUInt64BE(address, AT.address);
  into.writeUInt32BE(length, AT.length);
  into.writeUInt32BE(rkey, AT.rkey);
}

export function readOffer(command: Buffer): RemoteRegion {
  const address = command.readBigUInt64BE(AT.address);
  const length = command.readUInt32BE(AT.length);
  if (length === 0) throw protocolError('it offered an empty buffer');
  if (address + BigInt(length) > 1n << 64n) throw protocolError('its buffer runs past 2^64');
  return new RemoteRegion({ address, length, rkey: command.readUInt32BE(AT.rkey) });
}
