import {
  type Connection,
  type MemoryRegion,
  Opcode,
  type QueuePairOptions,
  RdmaError,
  type RemoteRegion,
  Status,
} from '../..';
import { Gatherer } from '../gatherer';
import type { RdmaSettings } from '../options';
import { chunkFor, type Ending, type OpenWire, type StreamWire, type WireOwner } from '../wire';
import { Command, COMMAND_BYTES, protocolError, readOffer, writeOffer } from './commands';
import { Quit } from './quit';

const DEFAULT_RECEIVE_BYTES = 1 << 20;
const DEFAULT_SEND_BYTES = 256 << 10;
/** Each of the server's writes takes one, and the server ends a connection that has none left. */
const RECEIVES = 1023;
const SENDS = 63;
/** The rest of the send queue is for commands. */
const MAX_WRITES_IN_FLIGHT = 48;

/**
 * The server has 1,024 receives, gives no credits, and lets no write be tried again. But it answers
 * GET_FEATURES in order, so that an answer shows which of its receives it has posted again.
 */
const WRITES_PER_QUESTION = 256;
const MAX_QUESTIONS = 2;

const QUESTION_AT = RECEIVES * COMMAND_BYTES;
const OFFER_AT = QUESTION_AT + COMMAND_BYTES;
const RING_AT = 36 << 10;

export function queuePairFor({ spin }: RdmaSettings): QueuePairOptions {
  return { maxSendWr: SENDS, maxRecvWr: RECEIVES, spin };
}

/**
 * A client's end of Valkey's protocol. Each side offers one buffer, which the other fills with
 * writes whose immediate data is their length, and offers it again when it has read all of it.
 */
export class ValkeyWire extends Gatherer implements StreamWire {
  readonly announcesEnd = false;
  inFlight = 0;

  readonly #conn: Connection;
  readonly #owner: WireOwner;
  /** The receives, the two commands that it sends, and the ring of outgoing data. */
  readonly #memory: MemoryRegion;
  readonly #inbox: MemoryRegion;
  readonly #quit = new Quit();
  /** Once QUIT is sent, what arrives moves here from the buffer, to be read from here. */
  #lastReplies: Buffer[] = [];
  #arrived: number;
  #taken: number;
  #target: RemoteRegion | undefined;
  #targetUsed = 0;
  #writesSinceQuestion = 0;
  #questions = 0;
  #hasAskedForReplies = false;

  /** Registers the memory, off the event loop. */
  static async prepare(conn: Connection, settings: RdmaSettings): Promise<OpenWire> {
    if (!conn.capabilities.immediateData) {
      const message = `Valkey's protocol needs immediate data, which ${conn.device} lacks.`;
      throw new RdmaError('ERR_RDMA_UNSUPPORTED', message, {
        hint: 'Use RoCE or InfiniBand, or TCP.',
      });
    }
    const { sendBufferSize = DEFAULT_SEND_BYTES, receiveBufferSize = DEFAULT_RECEIVE_BYTES } =
      settings;
    const [memory, inbox] = await Promise.all([
      conn.pd.allocateAsync(RING_AT + sendBufferSize),
      conn.pd.allocateAsync(receiveBufferSize, { remoteWrite: true }),
    ]);
    return (owner) => new ValkeyWire(conn, owner, memory, inbox);
  }

  private constructor(
    conn: Connection,
    owner: WireOwner,
    memory: MemoryRegion,
    inbox: MemoryRegion,
  ) {
    super(memory.slice(RING_AT));
    this.#conn = conn;
    this.#owner = owner;
    this.#memory = memory;
    this.#inbox = inbox;
    this.#arrived = this.#taken = this.#inbox.length; // As if it had all been read.
    writeOffer(this.#memory.buffer.subarray(OFFER_AT), this.#inbox.remote);
    conn.qp.onCompletion = this.#onCompletion;
    for (let slot = 0; slot < RECEIVES; slot++) this.#postReceive(slot);
  }

  async shakeHands(signal: AbortSignal | undefined): Promise<void> {
    await this.#conn.connect({ signal, responderResources: 1, initiatorDepth: 1 });
    this.grant();
  }

  get unread(): number {
    return this.#lastReplies.reduce((sum, { length }) => sum + length, this.#arrived - this.#taken);
  }

  newChunk(): Buffer {
    return chunkFor(this.#lastReplies.at(0)?.length ?? this.unread);
  }

  take(into: Uint8Array): number {
    const replies = this.#lastReplies.shift();
    if (replies !== undefined) {
      if (replies.length > into.length) this.#lastReplies.unshift(replies.subarray(into.length));
      return replies.copy(into);
    }
    const length = this.#inbox.buffer.copy(into, 0, this.#taken, this.#arrived);
    this.#taken += length;
    return length;
  }

  grant(): void {
    const isRead = this.#taken === this.#inbox.length && this.#lastReplies.length === 0;
    if (!isRead || this.inFlight >= SENDS - MAX_QUESTIONS - 1) return;
    this.#arrived = this.#taken = 0;
    this.#sendCommand(OFFER_AT);
  }

  rewrite(chunk: Buffer): Buffer {
    return this.#quit.rewriteCommands(chunk);
  }

  post(): boolean {
    const length = this.gathered;
    if (length === 0 || this.inFlight >= MAX_WRITES_IN_FLIGHT || this.#questions >= MAX_QUESTIONS)
      return false;
    const { qp } = this.#conn;
    qp.postWrite(length, this.ring, this.start, length, this.#target!, this.#targetUsed, length);
    qp.flush();
    this.inFlight++;
    this.onPosted();
    this.#targetUsed += length;
    if (++this.#writesSinceQuestion === WRITES_PER_QUESTION) this.#ask();
    return true;
  }

  /** It has no half-close. Either ending ends both directions, once the server has seen every write. */
  sendEnding(ending: Ending): boolean {
    if (ending === 'shutdown' && this.#quit.isSent) return true; // Its answer will end the stream.
    if (this.#writesSinceQuestion > 0) this.#ask();
    if (this.#questions > 0 || this.inFlight > 0) return false;
    // The server writes its replies after it has answered the question that came with the commands.
    if (ending === 'shutdown' && !this.#hasAskedForReplies) {
      this.#hasAskedForReplies = true;
      this.#ask();
      return false;
    }
    this.#owner.onPeerEnding('disconnect');
    this.#owner.onActivity();
    return true;
  }

  protected peerRoom(): number {
    return (this.#target?.length ?? 0) - this.#targetUsed;
  }

  #ask(): void {
    this.#writesSinceQuestion = 0;
    this.#questions++;
    this.#sendCommand(QUESTION_AT);
  }

  #sendCommand(at: number): void {
    this.inFlight++;
    this.#conn.qp.postSend(0, this.#memory, at, COMMAND_BYTES);
    this.#conn.qp.flush();
  }

  #postReceive(slot: number): void {
    this.#conn.qp.postRecv(slot, this.#memory, slot * COMMAND_BYTES, COMMAND_BYTES);
  }

  readonly #onCompletion = (
    id: number,
    status: number,
    bytes: number,
    immediate: number,
    opcode: number,
  ): void => {
    if (status !== Status.SUCCESS) return;
    if (opcode !== Opcode.RECV && opcode !== Opcode.RECV_WRITE) {
      this.inFlight--;
      this.onSent(id);
      return this.#owner.onSent();
    }
    if (this.#owner.isListening) {
      try {
        if (opcode === Opcode.RECV_WRITE) this.#onData(immediate);
        else this.#onCommand(this.#memory.buffer.subarray(id * COMMAND_BYTES).subarray(0, bytes));
        this.#postReceive(id);
      } catch (error) {
        this.#owner.onFault(error as Error);
      }
    }
    this.#owner.onActivity();
  };

  /** The immediate data also counts the plain writes before it. */
  #onData(length: number): void {
    const room = this.#inbox.length - this.#arrived;
    if (length > room) throw protocolError(`it sent ${length} bytes with room for ${room}`);
    this.#arrived += length;
    if (!this.#quit.isSent) return;
    // A copy, since the server writes to the buffer again once that has been offered.
    const arrived = Buffer.from(this.#inbox.buffer.subarray(this.#taken, this.#arrived));
    this.#taken = this.#arrived;
    const replies = this.#quit.rewriteReplies(arrived);
    if (replies.length > 0) this.#lastReplies.push(replies);
    if (this.#quit.isAnswered) this.#owner.onPeerEnding('disconnect');
  }

  #onCommand(command: Buffer): void {
    if (command.length !== COMMAND_BYTES)
      throw protocolError(`it sent a command of ${command.length} bytes`);
    const code = command.readUInt16BE();
    if (code === Command.OFFER_BUFFER) {
      const left = (this.#target?.length ?? 0) - this.#targetUsed;
      if (left > 0)
        throw protocolError(`it offered a buffer with ${left} bytes of the last unused`);
      this.#target = readOffer(command);
      this.#targetUsed = 0;
    } else if (code === Command.GET_FEATURES) {
      if (this.#questions-- === 0) throw protocolError('it gave its features unasked');
    } else if (code !== Command.KEEP_ALIVE && code !== Command.SET_FEATURES) {
      throw protocolError(`it sent the unknown command ${code}`);
    }
  }
}
