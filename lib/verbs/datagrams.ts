/** What a UD queue pair adds to the data path: a destination for each send, and a header on each receive. */
import { SocketAddress } from 'node:net';
import { integer, MAX_UINT32, optionalInteger, wrongType, wrongValue } from '../core/arguments';
import { native } from '../core/native';
import { AddressCache, AddressHandle } from './address-handle';
import { requireCapability } from './capabilities';
import { Opcode, type Received } from './completion';
import type { Request, Work } from './ledger';
import { MemorySlice } from './memory-region';
import { checkPath, type Path, PATH_KEYS } from './path';
import type { QueuePair } from './queue-pair';
import { ReceiveQueue } from './receive-queue';
import { LOCAL_ACCESS, newPages, Registration } from './registration';
import { sharedArrays } from './shared-arrays';
import { extrasOf } from './work-queue';

const shared = sharedArrays();

/** A peer's `endpoint` is one, and so is the `sender` of a received datagram. */
export interface Destination extends Path {
  qpNumber: number;
  /** Default: the sending queue pair's own. */
  qkey?: number;
  /** In place of the path, from which the queue pair would make and keep a handle itself. */
  addressHandle?: AddressHandle;
}

/** The global route header, which the device writes ahead of every datagram. */
const HEADER_BYTES = 40;

/** @internal */
export class DatagramRouter {
  /** Set by `connect()`. */
  defaultDestination: Destination | undefined;
  readonly addresses: AddressCache;

  constructor(
    private readonly qp: QueuePair,
    private readonly qkey: number,
  ) {
    this.addresses = new AddressCache(qp.pd, qp.port);
  }

  /** The request keeps its place in the queue while its address handle is being made. */
  route(request: Request, to = this.defaultDestination): void {
    if (typeof to !== 'object' || to === null)
      throw wrongType('to', 'a destination for the datagram', to);
    const qpNumber = integer('to.qpNumber', to.qpNumber, 0, 0xff_ffff);
    const qkey = optionalInteger('to.qkey', to.qkey, 0, MAX_UINT32) ?? this.qkey;
    const address = this.addressOf(to);
    const extras = extrasOf(request);
    extras.held = address;
    extras.encode = (at) => {
      const { words, request: layout } = shared;
      words[at + layout.target] = address.handle;
      words[at + layout.operand] = qpNumber;
      words[at + layout.rkey] = qkey;
      return undefined;
    };
    if (address.handle === 0) extras.awaited = address.ready;
  }

  addressOf(to: Destination): AddressHandle {
    const { addressHandle } = to;
    if (addressHandle === undefined) {
      const path = checkPath(Object.fromEntries(PATH_KEYS.map((key) => [key, to[key]])));
      return this.addresses.get({ ...path, sourceGid: path.sourceGid ?? this.qp.sourceGid });
    }
    if (!(addressHandle instanceof AddressHandle))
      throw wrongType('addressHandle', 'an AddressHandle', addressHandle);
    if (!addressHandle.isOpen) throw addressHandle.closedError();
    if (addressHandle.pd !== this.qp.pd)
      throw wrongValue('The address handle belongs to another protection domain.');
    return addressHandle;
  }
}

/** @internal */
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

function gidAt(bytes: Buffer, start: number): string {
  const address = bytes.toString('hex', start, start + 16).replace(/.{4}(?!$)/g, '$&:');
  return new SocketAddress({ address, family: 'ipv6' }).address;
}

/** For IPv4, RoCE v2 puts an IP header in the last 20 bytes, and may leave the rest as it was. */
function gidsIn(header: Buffer, ethernet: boolean): [source: string, destination: string] {
  let sum = 0;
  for (let at = 20; at < HEADER_BYTES; at += 2) sum += header.readUInt16BE(at);
  const ipv4 = ethernet && header[20] === 0x45 && (header[0] >> 4 !== 6 || sum % 0xffff === 0);
  if (!ipv4) return [gidAt(header, 8), gidAt(header, 24)];
  return [
    `::ffff:${header.subarray(32, 36).join('.')}`,
    `::ffff:${header.subarray(36, 40).join('.')}`,
  ];
}

const isMulticast = (gid: string): boolean => /^ff..:|^::ffff:2(2[4-9]|3\d)\./.test(gid);

/** @internal Gives each receive a first segment of its own for the header, so that callers never see it. */
export class DatagramReceiveQueue extends ReceiveQueue {
  declare protected readonly owner: QueuePair;
  protected override readonly headerBytes = HEADER_BYTES;
  #headers: MemorySlice | undefined;
  /** The offset of each Work's header. */
  readonly #places = new Map<Work, number>();

  open(): void {
    const bytes = this.depth * HEADER_BYTES;
    const registration = new Registration(this.owner.pd, newPages(bytes), LOCAL_ACCESS).register();
    this.#headers = new MemorySlice(registration, 0, bytes);
  }

  async close(): Promise<void> {
    await this.#headers?.registration.close();
  }

  protected override encode(
    at: number,
    work: Work,
    local: MemorySlice | undefined,
    offset: number,
  ): void {
    const place = this.#places.get(work) ?? this.#places.size * HEADER_BYTES;
    this.#places.set(work, place);
    this.#headers!.buffer[place] = 0;
    this.appendSegment(Opcode.RECV, this.#headers!, place, HEADER_BYTES);
    const list = local === undefined ? work.extras!.list! : [local.slice(offset, work.length)];
    shared.words[at + shared.request.control] =
      this.appendList(Opcode.RECV, list) + (1 << shared.shift.segments);
  }

  override result(bytes: number, immediate: number, opcode: number): Received {
    const { words, completion, globalRoute } = shared;
    const { work, at } = this.current;
    const sender: Destination = {
      qpNumber: words[at + completion.sourceQpNumber],
      lid: words[at + completion.sourceLid],
      serviceLevel: words[at + completion.serviceLevel] & 15,
    };
    if ((words[at + completion.flags] & globalRoute) !== 0) {
      const place = this.#places.get(work!)!;
      const header = this.#headers!.buffer.subarray(place, place + HEADER_BYTES);
      const [source, destination] = gidsIn(
        header,
        this.owner.pd.context.ports[this.owner.port - 1].transport === 'roce',
      );
      sender.gid = source;
      if (!isMulticast(destination)) sender.sourceGid = destination;
    }
    return { ...super.result(bytes, immediate, opcode), sender };
  }
}
