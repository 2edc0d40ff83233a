/**
 * The client states its plan in its connection request, and the server answers with one region or
 * a refusal. Writes and reads then need no more of the server. It answers sends with receipts.
 * Numbers are big-endian, and bytes after the last field are ignored.
 */
import { RemoteRegion } from '../..';
import { formatDuration, formatSize } from '../units';

export const DEFAULT_PORT = 7175;
export const MAX_SIZE = 2 ** 30;
export const MAX_DEPTH = 1024;
/** A u32: how many sends have arrived since the last receipt. */
export const RECEIPT_BYTES = 4;

/** Its last character is the protocol's version. */
const MAGIC = Buffer.from('NRB1');
const REMOTE_REGION_BYTES = 20;

export interface Plan {
  /** The largest message. */
  size: number;
  /** Operations in flight. */
  depth: number;
  /** How long the measurements take, if all goes well. */
  seconds: number;
}

/** Sent as an index, so that a server cannot put text on the client's terminal. */
const REASONS = ['protocol', 'busy', 'size', 'depth', 'time', 'memory'] as const;

export class Refusal extends Error {
  readonly #fields: [reason: number, limit: number];

  constructor(reason: (typeof REASONS)[number], limit = 0) {
    super(
      {
        protocol: 'The client does not speak this version of node-rdma bench.',
        busy: 'The server is busy with another client.',
        size: `The server takes sizes up to ${formatSize(limit)}. Lower --size, or raise its --max-size.`,
        depth: `The server takes depths from 1 to ${limit}.`,
        time: `The server allows a client ${formatDuration(limit * 1000)}. Measure less, or raise its --max-time.`,
        memory: `The server cannot pin ${formatSize(limit)}. Lower --size, or run node-rdma doctor there.`,
      }[reason],
    );
    this.#fields = [REASONS.indexOf(reason), limit];
  }

  toBytes(): Buffer {
    return encode(this.#fields);
  }

  static fromBytes(bytes: Buffer | undefined): Refusal | undefined {
    const [index, limit] = decode(bytes, 2) ?? [];
    return index in REASONS ? new Refusal(REASONS[index], limit) : undefined;
  }
}

function encode(fields: number[]): Buffer {
  const bytes = Buffer.alloc(4 * fields.length);
  fields.forEach((field, index) => bytes.writeUInt32BE(field, 4 * index));
  return Buffer.concat([MAGIC, bytes]);
}

function bodyOf(bytes: Buffer | undefined, length: number): Buffer | undefined {
  const fits = bytes !== undefined && bytes.length >= MAGIC.length + length;
  return fits && MAGIC.equals(bytes.subarray(0, MAGIC.length))
    ? bytes.subarray(MAGIC.length)
    : undefined;
}

function decode(bytes: Buffer | undefined, count: number): number[] | undefined {
  const body = bodyOf(bytes, 4 * count);
  return body && Array.from({ length: count }, (_, index) => body.readUInt32BE(4 * index));
}

export function encodePlan({ size, depth, seconds }: Plan): Buffer {
  return encode([size, depth, Math.min(Math.ceil(seconds), 2 ** 32 - 1)]);
}

/** The plan in a request, if it keeps within the server's limits. */
export function judgePlan(bytes: Buffer, limits: Omit<Plan, 'depth'>): Plan | Refusal {
  const [size, depth, seconds] = decode(bytes, 3) ?? [];
  if (!size) return new Refusal('protocol');
  if (size > limits.size) return new Refusal('size', limits.size);
  if (depth < 1 || depth > MAX_DEPTH) return new Refusal('depth', MAX_DEPTH);
  if (seconds > limits.seconds) return new Refusal('time', limits.seconds);
  return { size, depth, seconds };
}

export function encodeGrant(remote: RemoteRegion): Buffer {
  return Buffer.concat([MAGIC, remote.toBytes()]);
}

export function decodeGrant(bytes: Buffer, size: number): RemoteRegion {
  const body = bodyOf(bytes, REMOTE_REGION_BYTES);
  if (body === undefined) throw new Error('The server is not this version of node-rdma bench.');
  const remote = RemoteRegion.fromBytes(body);
  if (remote.length >= size) return remote;
  throw new Error(`The server granted ${remote.length} bytes, but was asked for ${size}.`);
}
