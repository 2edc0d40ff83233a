import { type QueuePair, Status } from '../api';
import type { Completion } from '../engine/completion';
import { flushedError } from '../engine/completion-errors';
import type { ReceiveQueue } from '../engine/receive-queue';
import type { ReceiveWork } from '../engine/receive-work';
import { Receiver } from '../engine/receiver';
import type { Messages } from './messages';

/** A queue pair that draws on a shared receive queue. */
export interface Member {
  readonly qp: QueuePair;
  /** Its own, which has no slots: it keeps the counts, and its owner hears of failures. */
  readonly receives: ReceiveQueue;
  readonly messages: Messages;
  /** The `sequence` of the latest receive that it filled, or that was taken before it joined. */
  lastFilled: number;
}

/** Completions name their queue pair, and a failed one fails that queue pair alone. */
export class SharedReceiver extends Receiver {
  /** By queue pair number. */
  readonly members = new Map<number, Member>();
  /** The one whose completion is being handled. */
  current: Member | undefined;

  override complete(work: ReceiveWork, completion: Completion): void {
    const member = (this.current = this.members.get(completion.qpNumber));
    const owner = member?.receives.owner;
    if (completion.status === 0) {
      member?.receives.count(completion.byteLength);
      if (member !== undefined) member.lastFilled = work.sequence;
      super.complete(work, completion);
    } else if (completion.status === Status.WR_FLUSH_ERR) {
      owner?.onFlushed();
      this.settleFlushed(work, flushedError((owner ?? this.owner).refusal()));
    } else {
      const error = this.errorOf(work, completion);
      this.settleFailed(work, completion.status, owner?.onFailed(error) ?? error);
    }
    this.current = undefined;
  }

  /** For a receive that the device has taken, and will never complete. */
  flush(work: ReceiveWork, cause: Error): void {
    this.settleFlushed(work, flushedError(cause));
  }
}
