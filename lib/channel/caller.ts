import { RdmaError } from '..';
import { outOfRange } from '../core/arguments';
import { LinkedList } from '../core/linked-list';
import { decodeError } from './errors';
import { viewOf } from './memory';
import type { Operation, OperationOwner } from './operation';
import type { Peer } from './peer';
import { costOf, Frame, MAX_INLINE_BYTES, protocolError, REQUEST_WINDOW } from './wire';

/** This side's requests. Each keeps its id and its credit until its answer, even if it was aborted. */
export class Caller implements OperationOwner {
  readonly #peer: Peer;
  readonly #waiting = new LinkedList<Operation>();
  /** By id. */
  readonly #calls: (Operation | undefined)[] = [];
  readonly #freeIds: number[] = [];
  #credit = REQUEST_WINDOW;

  constructor(peer: Peer) {
    this.#peer = peer;
  }

  /** Whether anybody still waits for a reply. */
  get isBusy(): boolean {
    return this.#waiting.length > 0 || this.#calls.some((call) => call?.isOver === false);
  }

  submit(call: Operation): void {
    call.owner = this;
    call.id = -1;
    if (this.#waiting.length === 0 && this.#mayBegin(call)) this.#begin(call);
    else call.waitIn(this.#waiting);
  }

  advance(): void {
    for (let call; (call = this.#waiting.first) !== undefined && this.#mayBegin(call);) {
      call.stopWaiting();
      this.#begin(call);
    }
  }

  abandon(call: Operation): void {
    const { writer, outgoing, incoming } = this.#peer;
    if (call.incoming !== undefined) incoming.refuse(call.incoming);
    else if (call.outgoing?.isOver === false) outgoing.withdraw(call.outgoing);
    else if (call.id >= 0) writer.write(Frame.Cancel, call.id, 0);
    this.#peer.resume();
  }

  /** Without `payload`, it announces a transfer. */
  onReply(id: number, size: number, payload: Buffer | undefined): void {
    const call = this.#answered(id);
    const { into } = call;
    if (into !== undefined && size > into.bytes.length) {
      call.fail(outOfRange(`The reply has ${size} bytes, and into has ${into.bytes.length}.`));
    }
    if (payload === undefined) return this.#receive(call, size);
    this.#forget(call);
    this.#peer.stats.bytesReceived += size;
    if (call.isOver) return;
    if (into === undefined || into.bytes.length === 0) return call.succeed(payload);
    into.bytes.set(payload);
    call.succeed(viewOf(into, size));
  }

  onError(id: number, payload: Buffer): void {
    const call = this.#answered(id);
    this.#forget(call);
    if (!call.isOver) call.fail(decodeError(payload));
  }

  stop(error: Error): void {
    for (const call of [...this.#calls, ...this.#waiting.toArray()]) call?.flush(error);
  }

  #mayBegin(call: Operation): boolean {
    return costOf(call.size) <= this.#credit && !this.#peer.writer.isCongested;
  }

  #begin(call: Operation): void {
    const { writer, outgoing, stats } = this.#peer;
    const { size, source } = call;
    const id = (call.id = this.#freeIds.pop() ?? this.#calls.length);
    this.#calls[id] = call;
    this.#credit -= costOf(size);
    stats.requestsSent++;
    if (size <= MAX_INLINE_BYTES) {
      stats.bytesSent += size;
      return writer.write(Frame.Request, id, size, source.bytes);
    }
    call.addHold();
    call.outgoing = outgoing.announce(Frame.Request, id, call, {
      onEnd(isComplete, error) {
        if (isComplete) stats.bytesSent += size;
        if (error !== undefined) call.fail(error);
      },
      onRelease: () => call.dropHold(),
    });
  }

  #answered(id: number): Operation {
    const call = id < this.#calls.length ? this.#calls[id] : undefined;
    if (call === undefined || call.incoming !== undefined) {
      throw protocolError(`it answered request ${id}, which awaits no answer`);
    }
    if (call.outgoing !== undefined) this.#peer.outgoing.withdraw(call.outgoing);
    return call;
  }

  #receive(call: Operation, size: number): void {
    const { incoming, stats } = this.#peer;
    const isWanted = !call.isOver;
    if (isWanted) call.addHold();
    call.incoming = incoming.onAnnounced(size, {
      onEnd: (reply, error) => {
        this.#forget(call);
        if (reply === undefined) return call.isOver ? undefined : call.fail(error ?? withdrawn());
        stats.bytesReceived += size;
        call.succeed(reply);
      },
      onRelease: () => isWanted && call.dropHold(),
    });
    if (isWanted) incoming.start(call.incoming, call.into);
    else incoming.refuse(call.incoming);
  }

  #forget(call: Operation): void {
    this.#calls[call.id] = undefined;
    this.#freeIds.push(call.id);
    this.#credit += costOf(call.size);
  }
}

function withdrawn(): RdmaError {
  return new RdmaError('ERR_RDMA_REMOTE', 'The peer withdrew its reply.');
}
