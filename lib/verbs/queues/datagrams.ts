/** What a UD queue pair adds to the data path: a destination for each send, and a header on each receive. */
import { CompletionFlag } from '../../binding/layouts';
import { integer, MAX_UINT32, optionalInteger, wrongType, wrongValue } from '../../core/arguments';
import { addressFromBytes, isMulticast } from '../../core/ip';
import { native } from '../../core/native';
import type { Destination, Path, QueuePair } from '../api';
import { requireCapability } from '../device/capabilities';
import { checkPath, PATH_KEYS } from '../device/path';
import type { Completion } from '../engine/completion';
import type { DatagramHeaders } from '../engine/receive-queue';
import type { Variant } from '../engine/send-work';
import type { ProtectionDomain } from '../protection-domain';
import { allocateLocal, type Registration } from '../memory/registration';
import { AddressCache, AddressHandle } from './address-handle';

/** The global route header, which the device writes ahead of every datagram. */
const HEADER_BYTES = 40;

export class DatagramRouter {
  /** Set by `connect()`. */
  defaultDestination: Destination | undefined;

  private readonly addresses: AddressCache;

  constructor(
    private readonly pd: ProtectionDomain,
    port: number,
    private readonly qkey: number,
    private readonly sourceGid: string | undefined,
  ) {
    this.addresses = new AddressCache(pd, port);
  }

  /** The send keeps its place in the queue while its address handle is being made. */
  readonly route = (to = this.defaultDestination): Variant => {
    if (typeof to !== 'object' || to === null) {
      throw wrongType('to', 'a destination for the datagram', to);
    }
    const qpNumber = integer('to.qpNumber', to.qpNumber, 0, 0xff_ffff);
    const qkey = optionalInteger('to.qkey', to.qkey, 0, MAX_UINT32) ?? this.qkey;
    return { kind: 'datagram', qpNumber, qkey, target: this.addressOf(to) };
  };

  close(): Promise<void> {
    return this.addresses.close();
  }

  addressOf(to: Destination): AddressHandle {
    const { addressHandle } = to;
    if (addressHandle === undefined) {
      const path = checkPath(Object.fromEntries(PATH_KEYS.map((key) => [key, to[key]])));
      return this.addresses.get({ ...path, sourceGid: path.sourceGid ?? this.sourceGid });
    }
    if (!(addressHandle instanceof AddressHandle))
      throw wrongType('addressHandle', 'an AddressHandle', addressHandle);
    if (!addressHandle.isOpen) throw addressHandle.closedError();
    if (addressHandle.pd !== this.pd)
      throw wrongValue('The address handle belongs to another protection domain.');
    return addressHandle;
  }
}

export function setMulticast(qp: QueuePair, group: Path, attach: boolean): void {
  const { gid, lid = 0 } = checkPath({ gid: group?.gid ?? '', lid: group?.lid });
  if (qp.type !== 'ud')
    throw wrongValue('Only a UD queue pair can be attached to a multicast group.');
  if (!isMulticast(gid!)) throw wrongValue(`${gid} is not a multicast GID.`);
  requireCapability(qp.pd.context, 'multicast');
  qp.call(`${attach ? 'attach to' : 'detach from'} ${gid}`, () =>
    native().setMulticast(qp.handle, { gid: gid!, lid }, attach),
  );
}

/** For IPv4, RoCE v2 puts an IP header in the last 20 bytes, and may leave the rest as it was. */
function gidsIn(header: Buffer, ethernet: boolean): [source: string, destination: string] {
  const addressAt = (start: number, length: number): string =>
    addressFromBytes(header.subarray(start, start + length));
  let sum = 0;
  for (let at = 20; at < HEADER_BYTES; at += 2) sum += header.readUInt16BE(at);
  const ipv4 = ethernet && header[20] === 0x45 && (header[0] >> 4 !== 6 || sum % 0xffff === 0);
  if (!ipv4) return [addressAt(8, 16), addressAt(24, 16)];
  return [`::ffff:${addressAt(32, 4)}`, `::ffff:${addressAt(36, 4)}`];
}

/** Room for the header of each receive that can be posted. */
export class RouteHeaders implements DatagramHeaders {
  readonly bytesEach = HEADER_BYTES;
  readonly memory: Registration;

  readonly #ethernet: boolean;
  readonly #free: number[];

  constructor(pd: ProtectionDomain, port: number, depth: number) {
    this.memory = allocateLocal(pd, depth * HEADER_BYTES);
    this.#ethernet = pd.context.ports[port - 1].transport === 'roce';
    this.#free = Array.from({ length: depth }, (_, index) => index * HEADER_BYTES);
  }

  take(): number {
    const offset = this.#free.pop()!;
    this.memory.buffer[offset] = 0; // An earlier IPv6 header must not be taken for this one's.
    return offset;
  }

  free(offset: number): void {
    this.#free.push(offset);
  }

  senderOf(offset: number, completion: Completion): Destination {
    const { sourceQpNumber, sourceLid, serviceLevel, pathBits, flags } = completion;
    // On Ethernet a completion leaves these undefined.
    const link = this.#ethernet
      ? { lid: 0, serviceLevel: 0 }
      : { lid: sourceLid, serviceLevel, pathBits };
    const sender: Destination = { qpNumber: sourceQpNumber, ...link };
    if ((flags & CompletionFlag.GlobalRoute) === 0) return sender;
    const header = this.memory.buffer.subarray(offset, offset + HEADER_BYTES);
    const [source, destination] = gidsIn(header, this.#ethernet);
    sender.gid = source;
    if (!isMulticast(destination)) sender.sourceGid = destination;
    return sender;
  }

  close(): Promise<void> {
    return this.memory.close();
  }
}
