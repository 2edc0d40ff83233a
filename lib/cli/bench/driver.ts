/** Keeps operations in flight through the calls that allocate nothing. */
import {
  type Connection,
  type MemoryRegion,
  type QueuePair,
  type RemoteRegion,
  Status,
} from '../..';
import { isOpen, PeerLeft } from '../peer';
import { RECEIPT_BYTES } from './protocol';

export const OPERATIONS = ['write', 'read', 'send'] as const;
export type Operation = (typeof OPERATIONS)[number];

export interface Run {
  operation: Operation;
  size: number;
  depth: number;
  /** Asked before each operation but the first. */
  goesOn: () => boolean;
}

interface Progress extends Run {
  posted: number;
  completed: number;
  /** Sends for which a receipt has come. */
  received: number;
  stopping: boolean;
  finish: (operations: number) => void;
  fail: (error: Error) => void;
}

/** Receipts have their buffer's index for an id. */
const WORK = 0xffff_ffff;

export class Driver {
  /** What writes and sends carry. */
  readonly source: MemoryRegion;
  /** Where reads land. */
  readonly sink: MemoryRegion;
  /** The server's region. */
  remote!: RemoteRegion;

  readonly #conn: Connection;
  readonly #qp: QueuePair;
  readonly #receipts: MemoryRegion;
  #run: Progress | undefined;

  constructor(conn: Connection, source: MemoryRegion, sink: MemoryRegion, depth: number) {
    this.source = source;
    this.sink = sink;
    this.#conn = conn;
    this.#qp = conn.qp;
    this.#receipts = conn.pd.allocate(depth * RECEIPT_BYTES);
    for (let index = 0; index < depth; index++) this.#awaitReceipt(index);
    conn.qp.onCompletion = (id, status, byteLength) => {
      if (status !== Status.SUCCESS) return;
      if (id !== WORK) this.#onReceipt(id, byteLength);
      else this.#run!.completed++;
      this.#advance();
    };
    void conn.closed.then((failure) => this.#run?.fail(failure ?? new PeerLeft()));
  }

  /** Gives the number of operations, once the server's device is known to have them all. */
  async run(run: Run): Promise<number> {
    if (!isOpen(this.#conn)) throw (await this.#conn.closed) ?? new PeerLeft();
    const operations = await new Promise<number>((finish, fail) => {
      this.#run = { ...run, posted: 0, completed: 0, received: 0, stopping: false, finish, fail };
      this.#advance();
    });
    // On iWARP a write completes when TCP has it. A read is answered only after what came before.
    if (run.operation === 'write' && this.#conn.transport === 'iwarp') {
      await this.#conn.read(this.sink.slice(0, 1), this.remote);
    }
    return operations;
  }

  #awaitReceipt(index: number): void {
    this.#qp.postRecv(index, this.#receipts, index * RECEIPT_BYTES, RECEIPT_BYTES);
  }

  #onReceipt(index: number, byteLength: number): void {
    const run = this.#run;
    const count = this.#receipts.buffer.readUInt32BE(index * RECEIPT_BYTES);
    const owed = run?.operation === 'send' ? run.posted - run.received : 0;
    if (run === undefined || byteLength !== RECEIPT_BYTES || count < 1 || count > owed) {
      return this.#conn.destroy(new Error('The server sent a receipt that fits no sends.'));
    }
    run.received += count;
    this.#awaitReceipt(index);
  }

  #advance(): void {
    const run = this.#run;
    if (run === undefined) return;
    const done = run.operation === 'send' ? Math.min(run.completed, run.received) : run.completed;
    while (!run.stopping && run.posted - done < run.depth) {
      if (run.posted > 0 && !run.goesOn()) run.stopping = true;
      else if (this.#post(run)) run.posted++;
      else return; // Either room comes, or the closing connection fails the run.
    }
    if (done < run.posted) return;
    this.#run = undefined;
    run.finish(done);
  }

  #post({ operation, size }: Run): boolean {
    if (operation === 'send') return this.#qp.postSend(WORK, this.source, 0, size);
    if (operation === 'read') return this.#qp.postRead(WORK, this.sink, 0, size, this.remote, 0);
    return this.#qp.postWrite(WORK, this.source, 0, size, this.remote, 0);
  }
}
