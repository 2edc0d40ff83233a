import { RdmaError } from '..';
import { outOfRange } from '../core/arguments';
import { LinkedList } from '../core/linked-list';
import { now } from '../core/realm';
import type { Incoming } from './decoder';
import { decodeError } from './errors';
import { encodeFields } from './fields';
import { Memory } from './memory';
import type { Operation, OperationOwner } from './operation';
import { OutgoingTransfers } from './outgoing-transfers';
import type { Peer } from './peer';
import type { StreamFlow } from './stream-flow';
import { addCredit, costOf, Flag, Frame, protocolError } from './wire';

/**
 * Makes this side's requests and streams. A call keeps its id until its answer arrives, even if the
 * call was aborted.
 */
export class Caller implements OperationOwner {
  /** How many unanswered calls the peer allows. */
  maxRequests = 0;

  readonly #peer: Peer;
  readonly #waiting = new LinkedList<Operation>();
  /** The unanswered calls, indexed by id. */
  readonly #calls: (Operation | undefined)[] = [];
  readonly #freeIds: number[] = [];
  #credit = 0;

  constructor(peer: Peer) {
    this.#peer = peer;
  }

  /** How many calls have no answer yet, including the aborted ones. */
  get unanswered(): number {
    return this.#calls.length - this.#freeIds.length + this.#waiting.length;
  }

  /** Whether anybody still waits for a reply. */
  get isBusy(): boolean {
    return this.#waiting.length > 0 || this.#calls.some((call) => call?.isOver === false);
  }

  submit(call: Operation): void {
    call.owner = this;
    if (this.#waiting.length > 0 || !this.#begin(call)) call.waitIn(this.#waiting);
  }

  advance(): boolean {
    for (let call; (call = this.#waiting.first) !== undefined && this.#begin(call););
    return false;
  }

  abort(call: Operation, error: Error): void {
    const { writer, outgoing, incoming } = this.#peer;
    call.fail(error);
    if (call.incoming !== undefined) incoming.decline(call.incoming);
    else if (call.id >= 0) {
      if (call.outgoing !== undefined) outgoing.withdraw(call.outgoing);
      writer.write(Frame.Cancel, call.id);
    }
    this.#peer.resume();
  }

  flowOf(id: number): StreamFlow | undefined {
    return this.#calls.at(id)?.flow;
  }

  onCredit(credit: number): void {
    this.#credit = addCredit(this.#credit, credit);
  }

  onReply(frame: Incoming): void {
    const call = this.#answered(frame.id);
    const { into } = call;
    const size = frame.length;
    if (into !== undefined && size > into.size) {
      call.fail(outOfRange(`The reply has ${size} bytes, and into has ${into.size}.`));
    }
    if (!frame.hasPayload) return this.#receive(call, frame);
    this.#forget(call);
    this.#peer.stats.bytesReceived += size;
    if (call.isOver) return;
    if (into === undefined) return call.succeed(frame.take());
    try {
      into.write(0, size, frame.bytes, frame.at);
      call.succeed(into.views(size));
    } catch (error) {
      call.fail(error as Error);
    }
  }

  onError(frame: Incoming): void {
    const call = this.#answered(frame.id);
    this.#forget(call);
    if (frame.flags & Flag.Unstarted) [call.isSent, call.outgoing] = [false, undefined];
    if (!call.isOver) call.fail(decodeError(frame));
  }

  stop(error: Error): void {
    const { taken } = this.#peer.writer;
    for (const call of [...this.#calls, ...this.#waiting.toArray()]) {
      if (call !== undefined && call.end > taken && call.outgoing === undefined)
        call.isSent = false;
      call?.flush(error);
    }
  }

  /** Writes the call's first frame. Returns false if the call must wait. */
  #begin(call: Operation): boolean {
    const { writer, outgoing, stats } = this.#peer;
    const { size, source, flow } = call;
    const hasId = this.#freeIds.length > 0 || this.#calls.length < this.maxRequests;
    if (!hasId || writer.isCongested || this.#credit < costOf(0)) return false;
    const fields = encodeFieldsOf(call);
    const cost = costOf((fields?.length ?? 0) + (source instanceof Memory ? 0 : size));
    if (cost > this.#credit) return false;
    const id = (call.id = this.#freeIds.pop() ?? this.#calls.length);
    this.#calls[id] = call;
    this.#credit -= cost;
    call.stopWaiting();
    stats.requestsSent++;
    if (source instanceof Memory) {
      call.addHold();
      call.outgoing = outgoing.announce(Frame.Request, id, fields, source, {
        onEnd(isComplete, error) {
          if (isComplete) stats.bytesSent += size;
          if (error !== undefined) call.fail(error);
        },
        onRelease: () => call.dropHold(),
      });
      return true;
    }
    stats.bytesSent += size;
    writer.write(flow === undefined ? Frame.Request : Frame.Open, id, 0, fields, source);
    call.isSent = true;
    call.end = writer.written;
    flow?.attach(this.#peer, id);
    return true;
  }

  #answered(id: number): Operation {
    const call = id < this.#calls.length ? this.#calls[id] : undefined;
    if (call === undefined || call.incoming !== undefined) {
      throw protocolError(`it answered request ${id}, which awaits no answer`);
    }
    if (call.outgoing !== undefined) this.#peer.outgoing.withdraw(call.outgoing);
    call.flow?.detach();
    return call;
  }

  #receive(call: Operation, frame: Incoming): void {
    const { incoming, stats } = this.#peer;
    const size = frame.length;
    const isWanted = !call.isOver && call.flow === undefined;
    if (isWanted) call.addHold();
    call.incoming = incoming.onAnnounced(frame, {
      onEnd: (reply, error) => {
        this.#forget(call);
        if (reply === undefined) return call.isOver ? undefined : call.fail(error ?? withdrawn());
        stats.bytesReceived += size;
        call.succeed(reply.views(size));
      },
      onRelease: () => isWanted && call.dropHold(),
    });
    if (isWanted) incoming.start(call.incoming, call.into);
    else incoming.decline(call.incoming);
  }

  #forget(call: Operation): void {
    this.#calls[call.id] = undefined;
    this.#freeIds.push(call.id);
  }
}

function encodeFieldsOf(call: Operation): Uint8Array | undefined {
  const { deadline, source } = call;
  let { fields } = call;
  if (call.canAbort) {
    const clock = now();
    const timeLeft = deadline && Math.max(Math.ceil(deadline - clock), 0);
    fields = { method: fields?.method, headers: fields?.headers, timeLeft, clock };
  }
  if (source instanceof Memory) return OutgoingTransfers.fieldsFor(source, fields);
  return fields && encodeFields(fields);
}

function withdrawn(): RdmaError {
  return new RdmaError('ERR_RDMA_REMOTE', 'The peer withdrew its reply.');
}
