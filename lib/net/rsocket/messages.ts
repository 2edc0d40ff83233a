import {
  type Connection,
  type MemoryRegion,
  type MemorySlice,
  Opcode,
  type ProtectionDomain,
  RemoteRegion,
  Status,
} from '../..';
import { FIRST_BYTES } from './growth';
import { ENTRY_BYTES, viewOf, writeEntry } from './protocol';

export const QUEUE_DEPTH = 127;

/** A message takes two send slots on iWARP. Those left over serve the keep-alive probe. */
const MAX_IN_FLIGHT = 60;
/** Data leaves send slots free for grants, and grants leave slots free for the endings. */
const [DATA_LIMIT, GRANT_LIMIT] = [MAX_IN_FLIGHT - 12, MAX_IN_FLIGHT - 2];

const WORD_BYTES = 4;
const SLOT_BYTES = 32;
const RECEIVED_WORDS_AT = MAX_IN_FLIGHT * SLOT_BYTES;
const DATA_AT = 2560;

/** The id of a write whose completion says nothing, since its word is still to follow. */
const FIRST_HALF = 0xffff_ffff;
const NOWHERE = new RemoteRegion({ address: 0n, length: 0, rkey: 0 });

export interface MessageListener {
  /** `written` is how many bytes came with the word, or undefined where the device cannot tell. */
  onWord(word: number, written: number | undefined): void;
  onMalformed(fault: string): void;
  /** A message has completed, with this many bytes of data. */
  onSent(bytes: number): void;
}

/**
 * Carries messages, each an optional write and a word. The word is the write's immediate data, or
 * on iWARP, which has none, a send of its own.
 */
export class Messages {
  /** The first ring of outgoing data, which shares a region with the words. */
  readonly data: MemorySlice;
  /** The byte order of the peer. */
  littleEndian = true;
  inFlight = 0;

  readonly #conn: Connection;
  readonly #listener: MessageListener;
  readonly #memory: MemoryRegion;
  readonly #view: DataView;
  readonly #wordsAreSends: boolean;
  #slot = 0;
  /** iWARP lets the accepting side send only once it has received. siw can fail otherwise. */
  #mustListenFirst: boolean;

  static allocate(pd: ProtectionDomain, dataBytes: number | undefined): Promise<MemoryRegion> {
    return pd.allocateAsync(dataBytes === undefined ? FIRST_BYTES : DATA_AT + dataBytes);
  }

  constructor(conn: Connection, memory: MemoryRegion, listener: MessageListener) {
    this.#conn = conn;
    this.#listener = listener;
    this.#memory = memory;
    this.#view = viewOf(this.#memory.buffer);
    this.data = this.#memory.slice(DATA_AT);
    this.#wordsAreSends = conn.transport === 'iwarp';
    this.#mustListenFirst = this.#wordsAreSends && conn.state === 'requested';
    conn.qp.onCompletion = this.#onCompletion;
    for (let slot = 0; slot < QUEUE_DEPTH; slot++) this.#postReceive(slot);
  }

  get maySend(): boolean {
    return !this.#mustListenFirst;
  }

  get hasRoomForData(): boolean {
    return this.maySend && this.inFlight < DATA_LIMIT;
  }

  get hasRoomForGrant(): boolean {
    return this.maySend && this.inFlight < GRANT_LIMIT;
  }

  sendWord(word: number): void {
    this.#send(0, word, this.#memory, 0, 0, NOWHERE, 0);
  }

  sendData(
    word: number,
    from: MemorySlice,
    offset: number,
    length: number,
    to: RemoteRegion,
    at: number,
  ): void {
    this.#send(length, word, from, offset, length, to, at);
  }

  sendEntry(word: number, buffer: RemoteRegion, table: RemoteRegion, at: number): void {
    const offset = this.#slot * SLOT_BYTES;
    writeEntry(this.#view, offset, buffer, this.littleEndian);
    this.#send(0, word, this.#memory, offset, ENTRY_BYTES, table, at);
  }

  /** A post is refused only by a connection that is closing, which `closed` will report. */
  #send(
    id: number,
    word: number,
    from: MemorySlice,
    offset: number,
    length: number,
    to: RemoteRegion,
    at: number,
  ): void {
    const { qp } = this.#conn;
    const wordAt = this.#slot * SLOT_BYTES + ENTRY_BYTES;
    this.#slot = (this.#slot + 1) % MAX_IN_FLIGHT;
    this.inFlight++;
    if (this.#wordsAreSends) {
      if (length > 0) qp.postWrite(FIRST_HALF, from, offset, length, to, at);
      this.#view.setUint32(wordAt, word, this.littleEndian);
      qp.postSend(id, this.#memory, wordAt, WORD_BYTES);
    } else {
      qp.postWrite(id, from, offset, length, to, at, word);
    }
    qp.flush();
  }

  #postReceive(slot: number): void {
    this.#conn.qp.postRecv(slot, this.#memory, RECEIVED_WORDS_AT + slot * WORD_BYTES, WORD_BYTES);
  }

  readonly #onCompletion = (
    id: number,
    status: number,
    bytes: number,
    immediate: number,
    opcode: number,
  ): void => {
    if (status !== Status.SUCCESS || id === FIRST_HALF) return;
    if (opcode !== Opcode.RECV && opcode !== Opcode.RECV_WRITE) {
      this.inFlight--;
      return this.#listener.onSent(id);
    }
    const sentWord = this.#view.getUint32(RECEIVED_WORDS_AT + id * WORD_BYTES, this.littleEndian);
    this.#postReceive(id);
    this.#mustListenFirst = false;
    if (opcode === Opcode.RECV_WRITE) this.#listener.onWord(immediate, bytes);
    else if (bytes === WORD_BYTES) this.#listener.onWord(sentWord, undefined);
    else this.#listener.onMalformed(`it sent a word of ${bytes} bytes`);
  };
}
